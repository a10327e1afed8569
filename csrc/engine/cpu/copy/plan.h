// How a copy will run: a tiling, and the kernels that each tile passes through.
// A plan is plain data. Making one touches neither the tensors nor the heap.
#pragma once

#include <string>

#include "engine/core/transfer.h"
#include "engine/cpu/copy/tiling.h"
#include "engine/cpu/machine.h"

namespace typedcopy::cpu {

enum class StageKind : uint8_t {
  // These keep elements in order, so they can treat a dense tile as one long row.
  Cast,
  Negate,
  Conjugate,
  Rows,
  Stream,
  // These rearrange.
  Fill,
  Transpose,
  Interleave,
  Deinterleave,
  Pick,  // every n-th element: the first plane of a deinterleave, row by row
  Cells,
  Strided,
  Gather,
  Scatter,
  SpacedCast,  // a cast and any of the last three in one
};

// The first stage reads src and the last writes dst. Between two stages lies a buffer.
struct Stage {
  Kernel kernel;
  StageKind kind;
  bool flipped;    // the stage runs down the columns, before the one that transposes or fills
  Strides stride;  // of the buffer that it writes; 0 where src repeats, so one copy is enough
};

struct CopyPlan {
  Tiling tiling;
  Stage stages[12];
  int length;
  int64_t overhang;  // columns that a tile shares with the next: see Extras
  bool large;        // the copy does not fit the cache
  bool streams;
  bool prefetches;               // kernels prefetch the source of later tiles
  bool needs_software_prefetch;  // see Machine::needs_software_prefetch
  TorchCastRules cast_rules;
};

struct PlanOptions {
  int threads = 1;
  bool fresh = false;  // dst has not been touched yet, so the system will bring it into the cache
  bool is_tile_of_large = false;     // plan the copy as a part of a job that does not fit the cache
  bool is_tile_of_streamed = false;  // plan the copy as a part of a larger job that streams
};

CopyPlan make_plan(const Machine& machine, const Transfer& transfer, PlanOptions options = {});

// The plan as text, such as "transpose, 64 tiles of 128x128: cast -> transpose -> stream".
std::string describe(const CopyPlan& plan);

}  // namespace typedcopy::cpu

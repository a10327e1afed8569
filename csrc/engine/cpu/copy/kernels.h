// The signature that all CPU copy kernels share, and the tables that each instruction set fills.
#pragma once

#include "scalar/format.h"

namespace typedcopy::cpu {

inline constexpr int kCacheLine = 64;

// Bytes from one row to the next, and from one column to the next.
struct Strides {
  int64_t row;
  int64_t col;
};

// Stands in for a stride where a table lists the offsets. A side has at most one listed stride.
inline constexpr int64_t kListed = -1;

[[gnu::always_inline]] inline int64_t offset_of(int64_t i, int64_t stride, const int64_t* table) {
  return stride == kListed ? table[i] : i * stride;
}

// The source of a later tile, which kernels prefetch while they work on this one.
struct Ahead {
  uintptr_t at;
  int64_t runs;
  int64_t run_bytes;
  int64_t stride;
  const int64_t* offsets;
  int kernels;       // how many kernels have yet to take their share of the runs
  int64_t done = 0;  // how many runs have been taken
};

// A rectangle of elements, never empty. Its two sides, dst and src, share no byte, so a kernel may
// finish a ragged edge by writing some elements twice. Nothing need be aligned.
struct Tile {
  char* dst;
  const char* src;
  int64_t rows;
  int64_t cols;
  Strides dst_stride;
  Strides src_stride;
  const struct Extras* extras;
};

// Arguments that only some kernels read. A label such as "casts:" says which kernels.
struct Extras {
  TorchCastRules cast_rules;             // casts: the rules of dst's type
  bool streams = false;                  // casts: bypass the cache wherever dst is aligned
  const int64_t* dst_offsets = nullptr;  // see kListed
  const int64_t* src_offsets = nullptr;
  Ahead* ahead = nullptr;
  bool needs_software_prefetch = false;  // fill: see Machine::needs_software_prefetch
  int64_t cell = 1;                      // cells: see Tiling
  // stream: a cache line belongs to the tile in which it starts. So a tile that `continues` a row
  // skips to its first line, and has `overhang` columns of the next tile to finish its last.
  bool continues = false;
  int64_t overhang = 0;
};

// The same elements with rows and columns exchanged.
[[gnu::always_inline]] inline Tile flipped(const Tile& t) {
  const Strides dst{t.dst_stride.col, t.dst_stride.row}, src{t.src_stride.col, t.src_stride.row};
  return {t.dst, t.src, t.cols, t.rows, dst, src, t.extras};
}

using Kernel = void (*)(const Tile&);

// Kernels that change values need adjacent columns on both sides. They work on a batch of elements
// at a time, and are slow on rows that are shorter than one batch.
inline constexpr int kMaxBatch = 64;
constexpr int max_batch(int dst_width, int src_width) {
  return dst_width >= 4 && src_width >= 4 && dst_width + src_width > 8 ? kMaxBatch / 2 : kMaxBatch;
}

struct SignKernels {
  Kernel negate;
  Kernel conjugate;
};

struct CastTable {
  int count;
  const Kernel* casts;  // [dst * count + src]; null where the bits stay as they are
  const SignKernels* signs;
};

// The widest group that has a kernel of its own in `interleave` and `deinterleave`. The general
// transpose can take a group of 16 bytes or more, but with up to 9 elements (a 3x3 filter) it
// wastes part of its work.
inline constexpr int kMaxGroup = 15;
constexpr int max_group(int width) {
  return width == 1 ? kMaxGroup : width <= 4 ? 9 : width == 8 ? 4 : 0;
}

// Kernels that only move bits, for one element width.
struct MoveKernels {
  Kernel rows;                 // adjacent columns on both sides
  Kernel stream;               // `rows`, with stores that bypass the cache
  Kernel cells;                // `rows`, where a table lists the offsets of src's cells
  Kernel fill;                 // one source element for each row
  Kernel transpose;            // adjacent columns in dst, adjacent rows in src
  Kernel transpose_in;         // `transpose` from memory to a buffer: it reads fewer runs at once
  Kernel transpose_out;        // `transpose` from a buffer in the first-level cache
  Kernel transpose_streaming;  // `transpose` that streams rows of whole cache lines
  Kernel strided;              // any strides
  Kernel interleave[kMaxGroup + 1];    // a transpose to a dense dst of [n] columns
  Kernel deinterleave[kMaxGroup + 1];  // a transpose from src columns [n] elements apart
};

struct MoveTable {
  MoveKernels by_log2_width[5];
  void (*drain)();  // orders streamed stores before all later ones
};

}  // namespace typedcopy::cpu

// The signature of the CPU kernels that compute, and the tables that each instruction set fills.
#pragma once

#include "engine/cpu/copy/kernels.h"
#include "engine/map/map.h"
#include "scalar/noise.h"

namespace typedcopy::cpu {

// One tile of a map, never empty. Each operand has the type that the function sees. Those that are
// Taken::InRuns also have adjacent and aligned columns.
struct Strip {
  struct Side {
    char* data;
    Strides stride;
  };

  int64_t rows;
  int64_t cols;
  Side operands[kMaxOperands];
  const Parameters* parameters;
  TorchCastRules cast_rules;  // those of dst
  bool streams =
      false;  // the kernel may write dst past the cache, and leaves the draining to its caller
};

// A row that does not start a cache line is streamed only if it has at least this many bytes.
inline constexpr int64_t kMinStreamedRow = 1024;

using StripKernel = void (*)(const Strip&);

// In the structs below, a kernel that does not exist is null.

// These kernels take dst and src as they are stored. The first group takes one float for each row
// of a scale or a bias, and the second one for each element.
struct ScaledKernels {
  StripKernel scale, scale_and_clamp, divide;
  StripKernel scale_at_random, divide_at_random;

  StripKernel scale_each, scale_and_clamp_each, divide_each;
};

// A scaled kernel's batch is made of pieces of this many elements. Each may have its own scale.
inline constexpr int kScaledPiece = 16;

// Whether dense rows of this length fill a batch together.
TYPEDCOPY_INLINE bool share_batches(int64_t cols, int batch) {
  return cols % kScaledPiece == 0 && batch % cols == 0;
}

// These kernels take dst unbuffered, at any strides, and fold src into the values that it holds.
struct FoldKernels {
  StripKernel sum, amax;
};

struct NoiseKernels {
  void (*run)(uint64_t seed, uint64_t first, int64_t count, Noise* to);
  // For the positions `first + offsets[i]`.
  void (*listed)(uint64_t seed, uint64_t first, const int64_t* offsets, int64_t count, Noise* to);
};

struct ArithmeticTable {
  const ScaledKernels* const* scaled;  // [dst][src]
  int scaled_batch;                    // how many elements a scaled kernel takes at a time
  const FoldKernels* folds;            // [src]
  NoiseKernels noise;
};

}  // namespace typedcopy::cpu

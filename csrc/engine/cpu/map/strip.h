// The signature of the CPU kernels that compute, and the tables that each instruction set fills.
#pragma once

#include "engine/cpu/copy/kernels.h"
#include "engine/map/map.h"

namespace typedcopy::cpu {

// One tile of a map, never empty. Each operand has the type that the function sees and, unless
// the function takes it as it lies, adjacent and aligned columns.
struct Strip {
  struct Side {
    char* data;
    Strides stride;
  };

  int64_t rows;
  int64_t cols;
  Side operands[kMaxOperands];
  const Parameters* parameters;
  TorchCastRules cast_rules;
  bool streams;  // the kernel may write dst past the cache, and leaves the draining to its caller
};

// In bytes. A row that does not start a cache line is streamed only from this length on.
inline constexpr int64_t kMinStreamedRow = 1024;

using StripKernel = void (*)(const Strip&);

// In each of these, a kernel that does not exist is null.

// They take dst and src as they are stored, and one float of each other operand for each row.
struct ScaledKernels {
  StripKernel scale, scale_and_clamp, divide;
};

// A batch of theirs has pieces of this many elements, each of which may have a scale of its own.
inline constexpr int kScaledPiece = 16;

// Whether dense rows of this length fill a batch together.
TYPEDCOPY_INLINE bool share_batches(int64_t cols, int batch) {
  return cols % kScaledPiece == 0 && batch % cols == 0;
}

// They take dst as it lies, and fold src into what it holds.
struct FoldKernels {
  StripKernel sum, amax;
};

struct ArithmeticTable {
  const ScaledKernels* const* scaled;  // [dst][src]
  int scaled_batch;                    // the elements in one step of those
  const FoldKernels* folds;            // [src]
};

}  // namespace typedcopy::cpu

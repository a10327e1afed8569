// The signature of the CPU kernels that compute, and the tables that each instruction set fills.
#pragma once

#include "engine/cpu/kernels.h"
#include "engine/map.h"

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
  Habits habits;
};

using StripKernel = void (*)(const Strip&);

// In each of these, a kernel that does not exist is null.

// They take dst and src as they are stored, and the other operands as they lie.
struct ScaledKernels {
  StripKernel scale, scale_and_clamp, divide;
};

// They take dst as it lies, and fold src into what it holds.
struct FoldKernels {
  StripKernel sum, peak;
};

struct ArithmeticTable {
  const ScaledKernels* const* scaled;  // [dst][src]
  int scaled_batch;                    // the elements in one step of those
  const FoldKernels* folds;            // [src]
};

}  // namespace typedcopy::cpu

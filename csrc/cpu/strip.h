// The signature of the CPU kernels that compute, and the tables that each instruction set fills.
#pragma once

#include "core/map.h"
#include "cpu/kernels.h"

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
  bool saturate;
};

using StripKernel = void (*)(const Strip&);

struct ArithmeticTable {
  const StripKernel* fused;  // in the order of fused::Functions
  // Folds take dst as it lies, and add to it. By [complex][double], and by [double].
  StripKernel sum[2][2];
  StripKernel peak[2];
};

}  // namespace typedcopy::cpu

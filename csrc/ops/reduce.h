// Sums, with their gradients.
#pragma once

#include "ops/arguments.h"

namespace typedcopy::ops {

// The sum over the last dimension.
Tensor reduce(const Tensor& x, std::optional<int64_t> block_size,
              std::optional<int64_t> coarsening);

// The sum over the dimensions along which `sizes` broadcasts to x, which holds floats.
Tensor sum_to(const Tensor& x, at::IntArrayRef sizes, c10::ScalarType dtype);

}  // namespace typedcopy::ops

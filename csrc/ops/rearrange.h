// Kernels that are copies between views. Each returns a new, contiguous tensor.
#pragma once

#include "ops/arguments.h"

namespace typedcopy::ops {

Tensor transpose(const Tensor& x, at::IntArrayRef perm, bool conjugate);

// Every n-th element along each dimension.
Tensor stride(const Tensor& x, at::IntArrayRef steps);

// The adjoint of that: the elements n apart, with zeros between.
Tensor inflate(const Tensor& x, at::IntArrayRef steps);

}  // namespace typedcopy::ops

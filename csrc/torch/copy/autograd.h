// The gradient of a copy.
#pragma once

#include "torch/table/table.h"

namespace typedcopy {

// Throws if autograd forbids recording a write to dst.
void check_gradient(const Tensor& dst);

// Calls check_gradient, copies, bumps dst's version, and records the copy as dst's history.
void copy_with_gradient(const Tensor& dst, const Tensor& src, bool non_blocking);

// Copies into a newly allocated tensor, and returns that tensor with the copy as its history.
Tensor fill_with_gradient(const Tensor& fresh, const Tensor& src, bool non_blocking);

}  // namespace typedcopy

// The gradient of a copy.
#pragma once

#include "torch/table/table.h"

namespace typedcopy {

// Throws if autograd forbids recording a write to dst.
void check_gradient(const Tensor& dst);

// Checks that, copies, bumps dst's version, and makes the copy dst's history.
void copy_with_gradient(const Tensor& dst, const Tensor& src, bool non_blocking);

// The same for a tensor that was made for the purpose, and which it returns.
Tensor fill_with_gradient(const Tensor& fresh, const Tensor& src, bool non_blocking);

}  // namespace typedcopy

// The gradient of a copy.
#pragma once

#include "binding/table.h"

namespace typedcopy {

// Copies, bumps dst's version, and makes the copy dst's history.
// Throws first if autograd forbids writing to dst.
void copy_with_gradient(const Tensor& dst, const Tensor& src, bool non_blocking);

}  // namespace typedcopy

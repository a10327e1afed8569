// The operators that the functors of typedcopy/kernels.h call. Compiled extensions hold their
// names.
#pragma once

#include <map>

#include "torch/ops/kernel.h"

namespace typedcopy::ops {

// For good. One binding in a process may.
void define_functor_operators(std::map<std::string, const Operator*, std::less<>> element_kernels);

}  // namespace typedcopy::ops

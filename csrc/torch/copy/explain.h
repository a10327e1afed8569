// What a copy would do, in words, from the same plans that would run it.
#pragma once

#include <string>

#include "torch/table/table.h"

namespace typedcopy {

// For a pair that has an arm.
std::string explain(const Tensor& dst, const Tensor& src, bool non_blocking);

}  // namespace typedcopy

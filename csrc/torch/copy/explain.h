// What a copy would do, in words, from the same plans that would run it.
#pragma once

#include <string>

#include "torch/table/table.h"

namespace typedcopy {

// The table must have a copy for the pair: see has_arm.
std::string explain(const Tensor& dst, const Tensor& src, bool non_blocking);

}  // namespace typedcopy

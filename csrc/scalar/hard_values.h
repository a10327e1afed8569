// Values on which two ways of casting are likeliest to differ.
#pragma once

#include <span>
#include <vector>

#include "scalar/format.h"

namespace typedcopy {

// The bits of a few thousand elements at most: ties and their neighbours, at the ends of the range
// of each of `others`.
std::vector<char> hard_values(const ScalarInfo& scalar, std::span<const ScalarInfo> others);

}  // namespace typedcopy

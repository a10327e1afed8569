// Values on which two ways of casting are likeliest to differ.
#pragma once

#include <span>
#include <vector>

#include "scalar/format.h"

namespace typedcopy {

// Returns the bits of at most a few thousand elements of `scalar`. They are ties and their
// neighbours, at the ends of the range of each type in `others`.
std::vector<char> hard_values(const ScalarInfo& scalar, std::span<const ScalarInfo> others);

}  // namespace typedcopy

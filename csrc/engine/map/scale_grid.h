// An array cut into blocks, with one value for each.
#pragma once

#include "engine/core/array.h"
#include "engine/map/map.h"

namespace typedcopy {

inline constexpr int64_t kWholeDimension = -1;

struct Blocks {
  Sizes sizes;    // of the array
  Sizes lengths;  // of a block, along each dimension; or kWholeDimension

  // For a map over the array, whose operands that are `per block` have one element for each.
  // Cuts it into maps in which those broadcast: one for the whole blocks, and one for each
  // combination of ragged edges. The map is used up.
  void for_each_region(Map& map, const std::function<void(Map&)>& visit) const;
};

}  // namespace typedcopy

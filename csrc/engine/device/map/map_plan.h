// How a map is cut up for a device: into parts that 32 bits can index, and into packets.
#pragma once

#include <functional>
#include <span>

#include "engine/map/map.h"

namespace typedcopy::device {

// Whether the map has at most 2^30 elements, and no offset beyond 2^31.
bool fits_32_bits(const Map& map);

// Cuts a map into parts that fit 32 bits. If `ordered`, they come in the order of its elements.
void for_each_part(const Map& map, bool ordered, const std::function<void(const Map&)>& visit);

// Whether each packet of `packet` elements along the innermost dimension is aligned to its size.
// An operand that repeats along that dimension needs only its one element aligned.
bool is_aligned(const Map& map, int operand, int packet);

// Cuts a simplified map as for_each_part does, and launches each part with the first length in
// `packets` that suits it, or else with 1. The ragged ends of long rows get a launch of their own.
void for_each_launch(const Map& map, std::span<const int> packets,
                     const std::function<void(const Map&, int packet)>& launch);

}  // namespace typedcopy::device

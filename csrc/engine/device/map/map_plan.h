// How a map is cut up for a device: into parts that 32 bits can index, and into packets.
#pragma once

#include <functional>
#include <span>

#include "engine/map/map.h"

namespace typedcopy::device {

// Whether it has at most 2^30 elements, and no offset beyond 2^31.
bool fits_32_bits(const Map& map);

// Cuts a map into parts that do. If it is `ordered`, they come in the order of its elements.
void for_each_part(const Map& map, bool ordered, const std::function<void(const Map&)>& visit);

// Whether packets of that many elements, along the innermost dimension, each start where an access
// of their size can. An operand that repeats along it needs only its one element aligned.
bool is_aligned(const Map& map, int operand, int packet);

// The same parts of a simplified map, each with the first of `packets` that it can move in, or 1.
// The ragged end of long rows is a part of its own.
void for_each_launch(const Map& map, std::span<const int> packets,
                     const std::function<void(const Map&, int packet)>& launch);

}  // namespace typedcopy::device

// A comparison of every pair with a torch that nobody has tested yet.
#pragma once

#include <c10/core/ScalarType.h>

#include <bitset>
#include <utility>
#include <vector>

#include "formats/format.h"

namespace typedcopy {

// Casts hard values both ways, and remembers and returns each (dst, src) on which the two differ.
// A redefined type is meant to differ, and is not compared.
std::vector<std::pair<const ScalarInfo*, const ScalarInfo*>> audit();

inline constexpr int kDtypes = int(c10::ScalarType::NumOptions);
inline std::bitset<kDtypes> differing_sources[kDtypes];

// If so, the cast is torch's to do.
inline bool differs_from_torch(c10::ScalarType dst, c10::ScalarType src) {
  return differing_sources[int(dst)][int(src)];
}

}  // namespace typedcopy

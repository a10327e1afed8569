// Compares the cast of every pair of dtypes with torch's, for a release that nobody has tested yet.
#pragma once

#include <c10/core/ScalarType.h>

#include <bitset>
#include <utility>
#include <vector>

#include "scalar/format.h"

namespace typedcopy {

// Casts hard values with our kernels and with torch. Remembers and returns each (dst, src) on which
// the two differ. A redefined type is meant to differ, and is not compared.
std::vector<std::pair<const ScalarInfo*, const ScalarInfo*>> audit();

inline constexpr int kDtypes = int(c10::ScalarType::NumOptions);
inline std::bitset<kDtypes> differing_sources[kDtypes];

// A cast on which the audit found a difference is left to torch.
inline bool differs_from_torch(c10::ScalarType dst, c10::ScalarType src) {
  return differing_sources[int(dst)][int(src)];
}

}  // namespace typedcopy

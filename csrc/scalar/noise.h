// The random bits of stochastic rounding. They depend only on a seed and on an element's position
// in row-major order, so that any thread or device can make those of any element.
#pragma once

#include "scalar/format.h"

namespace typedcopy {

// A magnitude is rounded up if this, in 65536ths of a step, brings it to the next step. 16 bits are
// all that a float32 loses on its way to bfloat16.
using Noise = uint16_t;

// Seeds that are alike, such as those of neighbouring ranks, would give noise that is alike. So
// each passes through the last step of splitmix64 first.
constexpr uint64_t scrambled(uint64_t seed) {
  seed = (seed ^ seed >> 30) * 0xbf58476d1ce4e5b9;
  seed = (seed ^ seed >> 27) * 0x94d049bb133111eb;
  return seed ^ seed >> 31;
}

// The positions 2 * pair and 2 * pair + 1 share one hash, of which each takes a half. `low` and
// `high` are the halves of `pair`, each a uint32_t or a vector of them. The hash is Wellons's
// lowbias32. Half of the seed enters midway, or two seeds would give one sequence, shifted.
template <class Low, class High>
TYPEDCOPY_INLINE Low noise_of_pair(uint64_t seed, Low low, High high) {
  Low x = low + uint32_t(seed);
  x = (x ^ x >> 16) * 0x7feb352d + (high * 0x9e3779b9 + uint32_t(seed >> 32));
  x = (x ^ x >> 15) * 0x846ca68b;
  return x ^ x >> 16;
}

TYPEDCOPY_INLINE Noise noise_at(uint64_t seed, uint64_t position) {
  const uint32_t both = noise_of_pair(seed, uint32_t(position >> 1), uint32_t(position >> 33));
  return position % 2 ? both >> 16 : both;
}

}  // namespace typedcopy

// The search for a block's scale, among a few codes around the usual one.
//
// The usual scale takes a block's amax to the largest code. A larger one may put the other elements
// nearer to their codes, and a smaller one gives them a finer grid.
#pragma once

#include "scalar/block_scale.h"

namespace typedcopy::blocks {

// With e2m1 elements and e4m3 scales, these give 96% of the gain from trying every code. Of equal
// errors, the first wins.
inline constexpr int kSearched = 5;
TYPEDCOPY_INLINE constexpr int searched_step(int candidate) {
  constexpr int kSteps[kSearched] = {0, 5, -1, 4, 1};
  return kSteps[candidate];
}

// A wider scale is close enough to any number, and a power of two has no neighbours to gain from.
template <class B>
concept CanSearch = B::Scale::bytes == 1 && !HasPowerScale<B>;

// The distance, with any sign, from a scaled element to the nearest value of E.
template <class E, class Floats>
TYPEDCOPY_INLINE Floats rounding_error(Floats x) {
  using namespace lanes;
  if constexpr (IsFloat<E>) {
    using In = InFloat32<E>;
    const auto magnitude = bits_of(x) & ~kSign32;
    const auto clamped = at_most(magnitude, bits_of(kLargest<E>));
    // As in `encode`, adding this leaves only the bits that E has.
    const Floats magic =
        view<float>(at_least(clamped & kInfinity32, In::min_normal) + (In::shift << 23));
    return view<float>(clamped) + magic - magic - view<float>(magnitude);
  } else if constexpr (IsInteger<E>) {
    return nearest_integer(within(x, -kReachBelow<E>, kReachAbove<E>)) - x;
  } else {
    constexpr Rung kLowest = rung_of<E>(0);
    Floats nearest = Floats{} + kLowest.value;
    climb<E>([&](Rung rung) { nearest = x > rung.floor ? rung.value : nearest; });
    return nearest - x;
  }
}

// Returns the scale with the least squared error, for an ordinary block. `value_at(i)` gives its
// elements. A lane of a vector stands for a whole block, so each sum has the same order everywhere.
template <class B, class Bits, class ValueAt, class S = typename B::Scale>
TYPEDCOPY_INLINE Bits searched_scale(Bits usual, float global_scale, int64_t length,
                                     ValueAt value_at) {
  using Floats = FloatsLike<Bits>;
  const auto candidate = [&](int k) {
    return lanes::at_most(lanes::at_least(Bits(usual + searched_step(k)), 1), S::nonfinite - 1);
  };
  Floats reciprocals[kSearched], errors[kSearched] = {};
  for (int k = 0; k < kSearched; ++k)
    reciprocals[k] = 1 / factor_of<B, S>(candidate(k), {global_scale});
  for (int64_t i = 0; i < length; ++i) {
    const Floats x = value_at(i);
    for (int k = 0; k < kSearched; ++k) {
      const Floats error = rounding_error<typename B::Element>(x * reciprocals[k]);
      errors[k] += error * error;
    }
  }

  // The errors are compared in units of the usual scale, whose square cannot overflow. Where the
  // reciprocals do, the errors are not finite, and the usual scale stays.
  Bits best = usual;
  Floats least = errors[0] < INFINITY ? errors[0] : 0;
  for (int k = 1; k < kSearched; ++k) {
    const Floats ratio = widened<S>(candidate(k)) / widened<S>(usual);
    const Floats error = errors[k] * (ratio * ratio);
    best = error < least ? candidate(k) : best;
    least = error < least ? error : least;
  }
  return best;
}

}  // namespace typedcopy::blocks

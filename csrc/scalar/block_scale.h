// How a block's scale follows from its extremes, and what becomes of a block that no scale suits.
//
// Under each rule an extreme lands on a code. So decoded values lead to the scale that they came
// from, and encoding them again does not wear them down.
#pragma once

#include <cfloat>

#include "scalar/block_format.h"

namespace typedcopy {

// How a scale that is a power of two follows from a block's amax.
enum class ScaleRounding : uint8_t { Floor, Ceil, Even, Rceil };

struct ScaleRule {
  ScaleRounding rounding = ScaleRounding::Floor;
  bool avoids_saturation = false;  // the scale is the least under which no element saturates
  float limit = INFINITY;          // no finite element may decode to a greater magnitude
  bool searches = false;           // see block_search.h
};

namespace blocks {

template <class Bits>
struct Choice {
  Bits scale;  // as it is stored
  FloatsLike<Bits> zero_point = {};
};

// The magnitudes that a block's extremes are scaled to, less the zero point.
template <class Floats>
struct Reach {
  Floats above, below;
};

// The scale that brings both extremes within reach, and one of them right to it.
template <class B, class Bits, class Floats>
TYPEDCOPY_INLINE FloatsLike<Bits> exact_scale(Extremes<Bits> extremes, Reach<Floats> reach) {
  const auto above = lanes::view<float>(extremes.above) / reach.above;
  if constexpr (!kHasTwoSides<B>) return above;
  const auto below = lanes::view<float>(extremes.below) / reach.below;
  return below > above ? below : above;
}

// Rounds a scale to S, and keeps it within S's range. A one-byte scale is never 0.
template <class S, class Floats>
TYPEDCOPY_INLINE auto nearest_scale(Floats exact) {
  if constexpr (S::bytes == 1) {
    // A clamped scale is positive and not NaN, so encoding it with no sign or NaN halves the work.
    using Plain = format::Float<S::exponent_bits, S::mantissa_bits, S::bias, format::Nan::None,
                                format::Overflow::Saturate, format::Sign::None>;
    constexpr float kLeast = value_of<S>(uint32_t{1});
    return narrowed<Plain>(within(exact, kLeast, kLargest<S>));
  } else {
    return narrowed<S>(within(exact, 0, kLargest<S>));
  }
}

// Returns the least scale under which no element saturates. `scale` must be that or the one below.
template <class B, class S, class Bits, class Floats>
TYPEDCOPY_INLINE Bits without_saturation(Bits scale, Extremes<Bits> extremes, Reach<Floats> reach,
                                         float global_scale) {
  const auto factor = factor_of<B, S>(scale, {global_scale});
  auto saturates = lanes::view<float>(extremes.above) / factor > reach.above;
  if constexpr (kHasTwoSides<B>)
    saturates |= lanes::view<float>(extremes.below) / factor > reach.below;
  return lanes::at_most(Bits(saturates ? scale + 1 : scale), S::nonfinite - 1);
}

// The mantissa bits that ScaleRounding::Even rounds to: E's if it is a float, or else the reach's.
template <class E>
constexpr int mantissa_bits_for(uint32_t reach) {
  if constexpr (IsFloat<E>) {
    return E::mantissa_bits;
  } else {
    int bits = 0;
    while (bits < 22 && reach << (9 + bits) != 0) ++bits;
    return bits;
  }
}

// The biased exponent of the power of two for a magnitude, which may be out of range. Each rounding
// adds something to the mantissa, and so decides from where on it carries into the exponent.
template <class E, uint32_t ReachBits, class Bits>
TYPEDCOPY_INLINE Bits exponent_for(Bits magnitude, ScaleRounding rounding) {
  constexpr uint32_t kMantissa = format::Float32::mantissa;
  constexpr uint32_t kHalfStep = 1 << (22 - mantissa_bits_for<E>(ReachBits));
  uint32_t nudge = 0;
  if (rounding == ScaleRounding::Ceil) nudge = kMantissa;
  if (rounding == ScaleRounding::Even) nudge = kHalfStep;
  if (rounding == ScaleRounding::Rceil) nudge = kMantissa - (ReachBits & kMantissa);
  return ((magnitude + nudge) >> 23) + (127 - (ReachBits >> 23));
}

template <class B, class Bits, class E = typename B::Element>
TYPEDCOPY_INLINE Bits power_scale(Extremes<Bits> extremes, ScaleRounding rounding) {
  using namespace lanes;
  constexpr uint32_t kAbove = bits_of(kReachAbove<E>), kBelow = bits_of(kReachBelow<E>);
  Bits exponent = exponent_for<E, kAbove>(extremes.above, rounding);
  if constexpr (kUnit<E> != 1) {
    // The OCP's rule for MXINT8 looks only at the amax.
    exponent = exponent_for<E, kAbove>(extremes.amax(), rounding);
  } else if constexpr (IsInteger<E>) {
    // The least integer is minus a power of two, so such an extreme fits the scale below its own.
    exponent = larger(exponent, exponent_for<E, kAbove>(at_least(extremes.below, 1) - 1, rounding));
  } else if constexpr (kHasTwoSides<B>) {
    exponent = larger(exponent, exponent_for<E, kBelow>(extremes.below, rounding));
  }
  return at_most(at_least(exponent + 0x100, 0x100), 0x100 + B::Scale::nonfinite - 1) & 0xff;
}

template <class Floats>
TYPEDCOPY_INLINE Floats nearest_integer(Floats x) {
  return x + kRounder - kRounder;
}

// With a zero point, the integers can be shared out between the two sides of 0.
template <class B, class S, class Bits>
TYPEDCOPY_INLINE Choice<Bits> affine_choice(Extremes<Bits> extremes, bool avoids_saturation) {
  using Floats = FloatsLike<Bits>;
  constexpr float kLeast = -kReachBelow<typename B::Element>;
  constexpr float kSteps = -2 * kLeast - 1;
  const Floats above = lanes::view<float>(extremes.above);
  const Floats below = lanes::view<float>(extremes.below);
  // Large extremes are halved, so that their sum cannot overflow.
  const Floats part = above > 1 ? Floats{} + 0.5f : Floats{} + 1;
  const Floats span = above * part + below * part;
  if (!avoids_saturation) {
    const auto zero_point_for = [&](Bits scale) {
      return nearest_integer(within(kLeast + below / widened<S>(scale), kLeast, -kLeast - 1));
    };
    // A scale that was rounded up can leave the greatest code unused. The decoded values would then
    // span one code less, and shrink again each time that they are encoded. In float32 it takes
    // several codes to outweigh the rounding of the quotients.
    constexpr uint32_t kStepDown = S::bytes == 4 ? 4 : 1;
    const Bits nearest = nearest_scale<S>(span / (kSteps * part));
    const auto falls_short =
        above / widened<S>(nearest) + zero_point_for(nearest) <= -kLeast - 1.5f;
    const Bits scale =
        falls_short & lanes::above(nearest, kStepDown) ? nearest - kStepDown : nearest;
    return {scale, zero_point_for(scale)};
  }

  // The zero point is an integer, so the best share of codes below 0 is the exact one, rounded
  // either up or down.
  const auto scale_for = [&](Floats steps_below) {
    const Floats for_above = above == 0 ? above : above / (kSteps - steps_below);
    const Floats for_below = below == 0 ? below : below / steps_below;
    return for_below > for_above ? for_below : for_above;
  };
  const Floats exact_share = below * part / span * kSteps;
  const Floats fewer = nearest_integer(within(exact_share - 0.5f, 0, kSteps - 1));
  const Floats steps_below = scale_for(fewer + 1) < scale_for(fewer) ? fewer + 1 : fewer;
  const Reach<Floats> reach{kSteps - steps_below, steps_below};
  return {without_saturation<B, S>(nearest_scale<S>(scale_for(steps_below)), extremes, reach, 1),
          kLeast + steps_below};
}

// S is the type that the scale is stored in. The choice is final for an ordinary block,
// which greatest_ordinary_amax defines.
template <class B, class S, class Bits, class E = typename B::Element>
TYPEDCOPY_INLINE Choice<Bits> choose_scale(Extremes<Bits> extremes, ScaleRule rule,
                                           float global_scale) {
  // The parts are kept apart: g++ would copy a whole Choice of vectors in halves, through memory.
  Bits scale;
  FloatsLike<Bits> zero_point = {};
  if constexpr (B::traits.has_zero_points) {
    const Choice<Bits> affine = affine_choice<B, S>(extremes, rule.avoids_saturation);
    scale = affine.scale;
    zero_point = affine.zero_point;
  } else {
    if constexpr (HasPowerScale<B>) {
      scale = power_scale<B>(extremes, rule.rounding);
    } else {
      const Reach<float> reach{kReachAbove<E> * global_scale, kReachBelow<E> * global_scale};
      scale = nearest_scale<S>(exact_scale<B>(extremes, reach));
    }
    if (rule.avoids_saturation) {
      const Reach<float> reach{kReachAbove<E>, kReachBelow<E>};
      scale = without_saturation<B, S>(scale, extremes, reach, global_scale);
    }
  }
  if constexpr (IsInteger<E> && S::bytes > 1) {
    // compressed-tensors' readers divide by the scale, so it writes the type's epsilon for 0.
    constexpr uint32_t kEpsilon = (S::bias - S::mantissa_bits) << S::mantissa_bits;
    zero_point = scale == 0 ? 0 : zero_point;
    scale = scale == 0 ? Bits{} + kEpsilon : scale;
  }
  return {scale, zero_point};
}

// A block is ordinary if the bits of its amax are at most this, as signed integers. Then its values
// are finite, decode to less than the limit, and do not exhaust the range of the scale.
template <class B, class S, class E = typename B::Element>
TYPEDCOPY_INLINE uint32_t greatest_ordinary_amax(ScaleRule rule, float global_scale) {
  if (!(kLargest<S> * global_scale < INFINITY)) return ~0u;
  const float limit = rule.limit < FLT_MAX ? rule.limit : FLT_MAX;
  const float by_limit = limit * (kShorterReach<E> / kLargest<E> / 4);
  const float by_scale = kLargest<S> * global_scale * kShorterReach<E>;
  return bits_of(by_limit < by_scale ? by_limit : by_scale);
}

// What the elements of one block are encoded with.
struct Scaling : Choice<uint32_t> {
  float by;                    // see `scaled`
  bool has_nan_scale = false;  // the scale is NaN, and every code is that of 0
  // A value that is further than this from the zero point would decode beyond the limit.
  float bound = INFINITY;
};

template <class S>
TYPEDCOPY_INLINE Scaling nan_scaling() {
  constexpr uint32_t kNan = narrowed<S>(__builtin_nanf(""));
  return {{kNan}, INFINITY, /*has_nan_scale=*/true};
}

// The Scaling for a scale that is already known, whether it was chosen here or given by the caller.
template <class B, class S>
TYPEDCOPY_INLINE Scaling scaling_with(Choice<uint32_t> choice, uint32_t amax, float limit,
                                      float global_scale) {
  const float size = fabsf(factor_of<B, S>(choice.scale, {global_scale}));
  if (amax > kInfinity32 || !(size < INFINITY) || bits_of(global_scale) >= kInfinity32)
    return nan_scaling<S>();
  Scaling scaling{choice, by_of<B, S>(choice.scale, global_scale)};
  if (amax < kInfinity32 &&
      (kLargest<typename B::Element> + fabsf(choice.zero_point)) * size > limit) {
    const float bound = limit / size;
    scaling.bound = bound * size > limit ? lanes::view<float>(bits_of(bound) - 1) : bound;
  }
  return scaling;
}

template <class B, class S>
TYPEDCOPY_INLINE Scaling given_scaling(Choice<uint32_t> given, uint32_t amax, float limit,
                                       float global_scale) {
  const bool is_wiped = !HasPowerScale<B> && lanes::view<float>(amax) != 0 &&
                        (widened<S>(given.scale) == 0 || global_scale == 0);
  return is_wiped ? nan_scaling<S>() : scaling_with<B, S>(given, amax, limit, global_scale);
}

template <class B, class S, class E = typename B::Element>
TYPEDCOPY_INLINE bool decodes_beyond(float limit, Choice<uint32_t> choice,
                                     Extremes<uint32_t> extremes, float global_scale) {
  const float factor = factor_of<B, S>(choice.scale, {global_scale});
  const auto is_beyond = [&](float x) {
    const float value = value_of<E>(code_of<E>(scaled<B>(x, factor, choice.zero_point)));
    return fabsf(restored<B>(value, factor, choice.zero_point)) > limit;
  };
  return is_beyond(lanes::view<float>(extremes.above)) ||
         (kHasTwoSides<B> && is_beyond(-lanes::view<float>(extremes.below)));
}

template <class B, class S, class E = typename B::Element>
TYPEDCOPY_INLINE Scaling chosen_scaling(Extremes<uint32_t> extremes, ScaleRule rule,
                                        float global_scale) {
  const uint32_t amax = extremes.amax();
  if (amax == kInfinity32) rule.avoids_saturation = false;
  Choice<uint32_t> choice = choose_scale<B, S>(extremes, rule, global_scale);
  if (!lanes::above(amax, greatest_ordinary_amax<B, S>(rule, global_scale))) [[likely]]
    return {choice, by_of<B, S>(choice.scale, global_scale)};

  // With a power-of-two scale, an infinity decodes to infinity again if the elements reach 2. With
  // a global scale it saturates. That scale was given, since one found from an infinity is NaN.
  const bool takes_infinity = HasPowerScale<B> ? kShorterReach<E> >= 2 : B::traits.has_global_scale;
  if (amax == kInfinity32 && !takes_infinity) return nan_scaling<S>();
  if (global_scale == 0 && lanes::view<float>(amax) != 0) return nan_scaling<S>();
  if constexpr (!HasPowerScale<B>) {
    // If it was the rounding of the scale that took an extreme beyond the limit, round it down.
    const Choice<uint32_t> lower{lanes::at_least(choice.scale, 2) - 1, choice.zero_point};
    if (amax < kInfinity32 && decodes_beyond<B, S>(rule.limit, choice, extremes, global_scale) &&
        !decodes_beyond<B, S>(rule.limit, lower, extremes, global_scale)) {
      choice = lower;
    }
  }
  return scaling_with<B, S>(choice, amax, rule.limit, global_scale);
}

// The scaled values that decode within the limit.
template <class B>
TYPEDCOPY_INLINE Interval allowed_values(const Scaling& scaling) {
  const Interval around = values_within<typename B::Element>(scaling.bound);
  if (!B::traits.has_zero_points) return around;  // a sum would lose the sign of -0
  return {scaling.zero_point + around.low, scaling.zero_point + around.high};
}

// How the global scale follows from a tensor's amax: see fused::GlobalScaleOfAmax.
struct GlobalRule {
  float reach = 0, greatest = 0;
  bool is_power_of_two = false;
};

// With kHasTwoSides, the amax may land on either reach. The global scale would then change each
// time that decoded values are encoded, and move the grid of block scales. A power of two does not.
template <class B, class E = typename B::Element, class S = typename B::Scale>
constexpr GlobalRule global_rule() {
  if constexpr (B::traits.has_global_scale) {
    const float reach = kShorterReach<E> * kLargest<S>;
    const float widest = reach > kLargest<S> && !kHasTwoSides<B> ? reach : kLargest<S>;
    return {reach, FLT_MAX / widest * (1 - 0x1p-22f), kHasTwoSides<B>};
  }
  return {};
}

}  // namespace blocks
}  // namespace typedcopy

// The elements of block formats: the value of a code, and the code of a value.
//
// E is a narrow float, a signed integer of up to 8 bits, a FixedPoint, a Nibble or a Listed. As in
// narrow_float.h, `Bits` is uint32_t or a vector of them, and holds a code or a float32. `Floats`
// is a float or a vector of floats.
#pragma once

#include "scalar/fused.h"

namespace typedcopy {
namespace format {

// An integer from -8 to 7. Its code is the low four bits of the integer plus `Offset`.
template <int Offset>
struct Nibble : Signed<4> {
  static constexpr uint32_t offset = Offset;
};

// A signed integer that counts in units of 2^-FractionBits.
template <int Bits, int FractionBits>
struct FixedPoint : Signed<Bits> {};

// A list of sixteen float32s in any order, given as bits. A value's code is its place in the list.
template <uint32_t... Values>
struct Listed : Opaque<4> {
  TYPEDCOPY_INLINE static constexpr uint32_t at(uint32_t code) {
    uint32_t place = 0, found = 0;
    ((found = place++ == code ? Values : found), ...);
    return found;
  }
};

}  // namespace format

namespace blocks {

template <class E>
concept IsListed = E::kind == Kind::Opaque;

template <class Floats>
TYPEDCOPY_INLINE constexpr auto bits_of(Floats x) {
  if constexpr (sizeof x == 4) {
    return __builtin_bit_cast(uint32_t, x);
  } else {
    return __builtin_bit_cast(typename lanes::Of<uint32_t, Floats>::type, x);
  }
}

template <class Bits>
using FloatsLike = typename lanes::Of<float, Bits>::type;

// Clamps x, and turns a NaN into `low`.
template <class Floats>
TYPEDCOPY_INLINE constexpr Floats within(Floats x, float low, float high) {
  x = x > low ? x : low;
  return x < high ? x : high;
}

// Adding this to a float below 2^22 leaves the nearest integer in the low bits of the sum.
inline constexpr float kRounder = 0x1.8p23f;

// `widened` and `narrowed` convert between float32 and the bits of any float of up to 32 bits.
template <IsFloat F, class Bits>
TYPEDCOPY_INLINE constexpr auto widened(Bits code) {
  if constexpr (IsNarrow<F>) code = decode<F>(code);
  return lanes::view<float>(code);
}

template <IsFloat F, class Floats>
TYPEDCOPY_INLINE constexpr auto narrowed(Floats x) {
  if constexpr (IsNarrow<F>) return encode<F>(bits_of(x), {});
  return bits_of(x);
}

template <IsInteger E>
inline constexpr uint32_t kOffset = 0;
template <int Offset>
inline constexpr uint32_t kOffset<format::Nibble<Offset>> = Offset;

// The value of the integer 1.
template <class E>
inline constexpr float kUnit = 1;
template <int Bits, int FractionBits>
inline constexpr float kUnit<format::FixedPoint<Bits, FractionBits>> = 1.f / (1 << FractionBits);

template <class E, class Bits>
TYPEDCOPY_INLINE constexpr FloatsLike<Bits> value_of(Bits code) {
  if constexpr (IsFloat<E>) {
    return widened<E>(code);
  } else if constexpr (IsInteger<E>) {
    constexpr uint32_t kHalf = 1 << (E::bits - 1);
    const Bits above_least = (code + (kHalf - kOffset<E>)) & kAllBits<E>;
    return lanes::view<float>(above_least + bits_of(kRounder * kUnit<E>)) -
           (kRounder + kHalf) * kUnit<E>;
  } else if constexpr (sizeof code == 4) {
    return lanes::view<float>(E::at(code));
  } else {
    for (size_t i = 0; i < sizeof code / 4; ++i) code[i] = E::at(code[i]);
    return lanes::view<float>(code);
  }
}

// The maximum of `sign * value` over E's values, where `sign` is 1 or -1.
template <class E>
constexpr float furthest(float sign) {
  if constexpr (IsFloat<E>) {
    return value_of<E>(E::nonfinite - 1);
  } else if constexpr (IsInteger<E>) {
    return float(kAllBits<E> / 2 + (sign < 0 ? 1 : 0)) * kUnit<E>;
  } else {
    float found = -INFINITY;
    for (uint32_t code = 0; code < 16; ++code) {
      const float value = sign * lanes::view<float>(E::at(code));
      found = value > found ? value : found;
    }
    return found;
  }
}

// How far E's values reach above and below 0. A list may have none on one side. No scale can then
// bring an element on that side into range, so an infinite reach keeps it from affecting the scale.
template <class E>
inline constexpr float kReachAbove = furthest<E>(1) > 0 ? furthest<E>(1) : INFINITY;
template <class E>
inline constexpr float kReachBelow = furthest<E>(-1) > 0 ? furthest<E>(-1) : INFINITY;

template <class E>
inline constexpr float kShorterReach =
    kReachAbove<E> < kReachBelow<E> ? kReachAbove<E> : kReachBelow<E>;

// The largest magnitude among the values.
template <class E>
inline constexpr float kLargest = furthest<E>(1) > furthest<E>(-1) ? furthest<E>(1)
                                                                   : furthest<E>(-1);

// A rung is one of a list's values, when they are sorted in ascending order.
struct Rung {
  uint32_t code;
  float value;
  float floor;  // the greatest float32 that is as near to the rung below, or nearer
};

template <IsListed E>
constexpr Rung rung_of(int rank) {
  const auto code_at = [](int wanted) {
    for (uint32_t code = 0;; ++code) {
      int below = 0, equal = 0;  // of equal values, the first takes all their ranks
      for (uint32_t other = 0; other < 16; ++other) {
        below += value_of<E>(other) < value_of<E>(code);
        equal += value_of<E>(other) == value_of<E>(code);
      }
      if (below <= wanted && wanted < below + equal) return code;
    }
  };
  const float value = value_of<E>(code_at(rank));
  const double middle = (double{value} + value_of<E>(code_at(rank ? rank - 1 : 0))) / 2;
  const uint32_t rounded = bits_of(float(middle));
  const uint32_t floor = rounded + (float(middle) <= middle ? 0 : middle < 0 ? 1 : -1);
  return {code_at(rank), value, lanes::view<float>(floor)};
}

// Calls visit(rung) for every rung but the lowest, from the bottom up.
template <IsListed E, int Rank = 1, class Visit>
TYPEDCOPY_INLINE constexpr void climb(Visit visit) {
  constexpr Rung kRung = rung_of<E>(Rank);
  visit(kRung);
  if constexpr (Rank < 15) climb<E, Rank + 1>(visit);
}

// The nearest code. A tie goes to the even code of a float or an integer, and to the lower value of
// a list. A NaN may get any code.
template <class E, class Floats>
TYPEDCOPY_INLINE constexpr auto code_of(Floats x) {
  using Bits = decltype(bits_of(x));
  if constexpr (IsFloat<E>) {
    return encode<E>(bits_of(x), {});  // the generator has made it saturate
  } else if constexpr (IsInteger<E>) {
    // Read as an integer, even a sum that is far out of range is clamped to the correct end.
    constexpr float kZero = (kRounder + kOffset<E>)*kUnit<E>;
    const Bits sum = lanes::at_least(bits_of(x + kZero), bits_of(kZero - kReachBelow<E>));
    return Bits(lanes::at_most(sum, bits_of(kZero + kReachAbove<E>)) & kAllBits<E>);
  } else {
    constexpr Rung kLowest = rung_of<E>(0);
    Bits code = Bits{} + kLowest.code;
    climb<E>([&](Rung rung) { code = x > rung.floor ? rung.code : code; });
    return code;
  }
}

struct Interval {
  float low, high;
};

// The least and the greatest value of E whose magnitude is at most `bound`. For integers, they may
// lie beyond the range.
template <class E>
TYPEDCOPY_INLINE Interval values_within(float bound) {
  if constexpr (IsInteger<E>) {
    const float high = floorf(bound / kUnit<E>) * kUnit<E>;
    return {-high, high};
  } else if constexpr (IsFloat<E>) {
    const uint32_t code = code_of<E>(bound);
    const float high = value_of<E>(code - (value_of<E>(code) > bound));
    return {-high, high};
  } else {
    constexpr Rung kLowest = rung_of<E>(0);
    Interval found{kLowest.value, kLowest.value};
    climb<E>([&](Rung rung) {
      if (found.low < -bound) found.low = rung.value;
      if (rung.value <= bound) found.high = rung.value;
    });
    return found;
  }
}

// Stochastic rounding picks one of the two values of E around x, so that the mean is x. This gives
// an integer's distance from the least one, or a float's code without its sign. A float addition
// puts that above a fraction in the low bits, and the noise may then carry into it.
template <class E, class Floats, class Bits>
TYPEDCOPY_INLINE Bits steps_at_random(Floats x, Bits noise) {
  using lanes::at_least, lanes::at_most;
  if constexpr (IsInteger<E>) {
    constexpr int kFraction = E::bits == 4 ? 16 : 15;
    constexpr float kLeast = (1 << (23 - kFraction)) * kUnit<E>, kZero = kLeast + kReachBelow<E>;
    const Bits sum =
        at_most(at_least(bits_of(x + kZero), bits_of(kLeast)), bits_of(kZero + kReachAbove<E>));
    return (sum - bits_of(kLeast) + (noise >> (16 - kFraction))) >> kFraction;
  } else {
    using In = InFloat32<E>;
    // Half a unit of noise keeps a value on its code, though scaling has moved it by a rounding.
    constexpr uint32_t kStart = In::min_normal - (1 << (In::shift - 17));
    const Bits magnitude = at_most(bits_of(x) & ~kSign32, bits_of(kLargest<E>));
    // This doubles a normal value, and moves a subnormal one into the binade that is then free.
    const Floats moved =
        lanes::view<float>(magnitude) + lanes::view<float>(at_least(magnitude, In::min_normal));
    return (bits_of(moved) - kStart + (noise << (In::shift - 16))) >> In::shift;
  }
}

// What turns an integer's distance from the least one into its code, by an exclusive or.
template <IsInteger E>
inline constexpr uint32_t kCodeOfLeast = (1 << (E::bits - 1)) - kOffset<E>;

template <class E>
TYPEDCOPY_INLINE uint32_t code_at_random(float x, Noise noise) {
  if constexpr (IsInteger<E>) {
    return steps_at_random<E>(x, uint32_t{noise}) ^ kCodeOfLeast<E>;
  } else if constexpr (IsFloat<E>) {
    const uint32_t magnitude = steps_at_random<E>(x, uint32_t{noise});
    const bool has_no_sign = E::nan_is_negative_zero && magnitude == 0;
    return bits_of(x) & kSign32 && !has_no_sign ? magnitude | E::sign : magnitude;
  } else {
    constexpr Rung kLowest = rung_of<E>(0);
    const float uniform = (noise + 0.5f) * 0x1p-16f;
    float below = kLowest.value;
    uint32_t code = kLowest.code;
    climb<E>([&](Rung rung) {
      code = x - below > uniform * (rung.value - below) ? rung.code : code;
      below = rung.value;
    });
    return code;
  }
}

}  // namespace blocks
}  // namespace typedcopy

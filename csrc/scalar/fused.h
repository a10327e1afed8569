// The fused casts, one element at a time, for the CPU and devices alike.
//
// Each function scales, rounds and clamps in a wide type, to a value that the plain cast then turns
// into the right code. So a function needs only a Rule, not the destination's scalar format.
#pragma once

#include "scalar/noise.h"
#include "scalar/number.h"

namespace typedcopy::fused {

// The operands of a function, in the order that it takes them. A function may lack the last ones,
// and may take the element's Noise as a final operand.
enum OperandName { kDst, kSrc, kScale, kBias };

enum class Round {
  Later,  // by the cast
  ToInteger,
  ToNearest,  // on the rule's grid
  AtRandom,
};

// Which values to round to float32, when arithmetic that is defined in float32 runs in float64.
struct Narrowing {
  bool src, product, sum;
};

// The values that others are rounded to: their spacing at 1, and the value below which the spacing
// stops shrinking.
struct Spacing {
  double epsilon, least_normal;
};

struct Rule : Spacing {
  double low, high;
  int64_t least;  // `least` and `most` are `low` and `high` for integers
  uint64_t most;
  Narrowing narrows;
  bool holds_nan, holds_infinity;
  bool ties_by_exponent;  // the grid has no mantissa, and a tie goes to the even code
  bool is_power_of_two;   // a global scale must be a power of two
};

// The power of two at or below a magnitude.
template <class T>
TYPEDCOPY_INLINE T binade(T magnitude) {
  using F = FormatOf<T>;
  return __builtin_bit_cast(T, __builtin_bit_cast(typename F::Code, magnitude) & F::nonfinite);
}

// A NaN passes through unchanged.
template <class T>
TYPEDCOPY_INLINE T clamp(T x, T low, T high) {
  x = low > x ? low : x;
  return high < x ? high : x;
}

// From this value up, T holds only integers. So adding it rounds a smaller magnitude to an integer.
template <class T>
inline constexpr T kIntegral = T(uint64_t{1} << FormatOf<T>::mantissa_bits);

// `Grid` is a Rule or, at random, only a Spacing.
template <Round R, class T, class Grid>
TYPEDCOPY_INLINE T rounded(T x, const Grid& rule, [[maybe_unused]] Noise noise = 0) {
  const T magnitude = fabs(x);
  if constexpr (R == Round::Later) {
    return x;
  } else if constexpr (R == Round::ToInteger) {
    return magnitude < kIntegral<T> ? copysign(magnitude + kIntegral<T> - kIntegral<T>, x) : x;
  } else {
    // The spacing, base * epsilon, is never formed: it may be a subnormal, which a CPU can flush.
    const T base =
        binade(magnitude) > T(rule.least_normal) ? binade(magnitude) : T(rule.least_normal);
    const T units = magnitude / base * T(1 / rule.epsilon);  // exact, as is all that follows
    T whole = units + kIntegral<T> - kIntegral<T>;
    if constexpr (R == Round::AtRandom) {
      whole -= whole > units ? 1 : 0;
      whole += units - whole >= T(0x10000 - noise) * T(0x1p-16) ? 1 : 0;
    } else {
      // The code of `least_normal` is 1, so that of `base` is even if the exponents differ in
      // parity.
      using F = FormatOf<T>;
      const auto difference = __builtin_bit_cast(typename F::Code, base) ^
                              __builtin_bit_cast(typename F::Code, T(rule.least_normal));
      const bool stays =
          rule.ties_by_exponent & (units == T(1.5)) & bool(difference >> F::mantissa_bits & 1);
      whole = stays ? 1 : whole;
    }
    const bool is_ordinary = (magnitude > 0) & (magnitude < T(INFINITY));
    return is_ordinary ? copysign(whole * T(rule.epsilon) * base, x) : x;
  }
}

template <Round R, class T>
TYPEDCOPY_INLINE T settle(T x, const Rule& rule, Noise noise = 0) {
  return clamp(rounded<R>(x, rule, noise), T(rule.low), T(rule.high));
}

// This selects with a mask, since compilers do not vectorise a conversion under a condition.
TYPEDCOPY_INLINE double to_float_if(bool is_due, double x) {
  const double narrow = float(x);
  const uint64_t mask = 0 - uint64_t(is_due);
  return __builtin_bit_cast(double, (__builtin_bit_cast(uint64_t, x) & ~mask) |
                                        (__builtin_bit_cast(uint64_t, narrow) & mask));
}

TYPEDCOPY_INLINE float affine(float x, float scale, float bias, Narrowing) {
  return x * scale + bias;
}

// A sum or product of two floats, rounded to double first, still rounds to the right float.
TYPEDCOPY_INLINE double affine(double x, double scale, double bias, Narrowing narrows) {
  const double product = to_float_if(narrows.src, x) * to_float_if(narrows.product, scale);
  return to_float_if(narrows.sum,
                     to_float_if(narrows.product, product) + to_float_if(narrows.sum, bias));
}

template <class T, Round R>
struct Scale : Rule {
  TYPEDCOPY_INLINE T operator()(T x, T scale, T bias) const {
    return settle<R>(affine(x, scale, bias, narrows), *this);
  }
};

template <class T>
struct Scale<T, Round::AtRandom> : Rule {
  TYPEDCOPY_INLINE T operator()(T x, T scale, T bias, Noise noise) const {
    return settle<Round::AtRandom>(affine(x, scale, bias, narrows), *this, noise);
  }
};

// No double holds the largest uint64, so a clamp in double cannot saturate to that type.
template <Round R>
struct SaturateToUInt64 : Rule {
  TYPEDCOPY_INLINE uint64_t operator()(double x, double scale, double bias) const {
    const double value = rounded<R>(affine(x, scale, bias, narrows), *this);
    return value >= 0x1p64 ? ~uint64_t{0} : value > 0 ? uint64_t(value) : 0;
  }
};

// A division takes longer than the rest of encoding. With the divisor's rounded reciprocal, a
// product and one correction give the same quotient (Brisebarre, Muller and Raina, 2004), as long
// as nothing overflows or underflows. The negations let a zero keep its sign.
template <class Floats, class MultiplyAdd>
TYPEDCOPY_INLINE Floats quotient_by_reciprocal(Floats x, Floats by, Floats reciprocal,
                                               MultiplyAdd multiply_add) {
  const Floats rough = x * reciprocal;
  return multiply_add(-multiply_add(rough, by, -x), reciprocal, rough);
}

// Whether that could overflow for a block. `amax` is the bits of a float32, or a vector of them.
template <class Bits, class Floats>
TYPEDCOPY_INLINE auto needs_division(Bits amax, Floats by) {
  return !((by > 0x1p-60f) & (by < 0x1p60f) & (lanes::view<float>(amax) < 0x1p60f));
}

// A scale of 0 belongs to a block of zeros. Dividing by infinity instead avoids 0 / 0.
template <class T, Round R>
struct Divide : Rule {
  TYPEDCOPY_INLINE T operator()(T x, T scale) const {
    return settle<R>(x / (scale == 0 ? T(INFINITY) : scale), *this);
  }
};

template <class T>
struct Divide<T, Round::AtRandom> : Rule {
  TYPEDCOPY_INLINE T operator()(T x, T scale, Noise noise) const {
    return settle<Round::AtRandom>(x / (scale == 0 ? T(INFINITY) : scale), *this, noise);
  }
};

// A block's scale, from its amax and the largest code. The rule's `high` is the greatest scale
// whose product with that code is a finite float32.
template <class T>
struct ScaleOfAmax : Rule {
  TYPEDCOPY_INLINE T operator()(T amax, T largest) const {
    const T narrow = float(amax);
    return narrow < T(INFINITY) ? clamp(amax / largest, T(0), T(high)) : narrow;
  }
};

// Returns a given scale, or NaN if that scale would hide a NaN or turn a nonzero block into zeros.
template <class T>
struct CheckedScale : Rule {
  TYPEDCOPY_INLINE T operator()(T amax, T scale) const {
    return (amax != amax) | ((scale == 0) & (amax != 0)) ? T(NAN) : scale;
  }
};

// The global scale of a block format. It is chosen so that a tensor's amax gets the largest block
// scale and the largest code, whose product is `reach`.
struct GlobalScaleOfAmax : Rule {
  TYPEDCOPY_INLINE float operator()(float amax, float reach) const {
    const float scale = clamp(amax / reach * (is_power_of_two ? 2 : 1), float(low), float(high));
    const float nonzero = is_power_of_two ? binade(scale) : scale;
    return amax == 0 ? 0 : amax < INFINITY ? nonzero : NAN;
  }
};

// The gradients of fake_quantize with given scales. The rule's bounds are those of the quotients
// that round into range.

template <class T>
struct GradientOfValue : Rule {
  TYPEDCOPY_INLINE T operator()(T x, T scale, T grad) const {
    const T quotient = x / scale;
    return (quotient < T(low)) | (quotient > T(high)) ? 0 : grad;
  }
};

template <class T>
struct GradientOfScale : Rule {
  TYPEDCOPY_INLINE T operator()(T x, T scale, T grad, T code) const {
    const T quotient = x / (scale == 0 ? T(INFINITY) : scale);
    return grad * ((quotient < T(low)) | (quotient > T(high)) ? code : code - quotient);
  }
};

template <class I, Round R>
struct RoundInteger : Rule {
  TYPEDCOPY_INLINE double operator()(I x) const { return settle<R>(to_odd(x), *this); }
};

template <class I>
struct RoundInteger<I, Round::AtRandom> : Rule {
  TYPEDCOPY_INLINE double operator()(I x, Noise noise) const {
    return settle<Round::AtRandom>(to_odd(x), *this, noise);
  }
};

template <class I>
struct ClampInteger : Rule {
  TYPEDCOPY_INLINE I operator()(I x) const { return clamp(x, I(least), I(most)); }
};

// For Overflows and IntegerOverflows, the rule's bounds enclose the values that round into range.

template <class T>
struct Overflows : Rule {
  TYPEDCOPY_INLINE uint8_t operator()(T x, T scale, T bias) const {
    const T value = affine(x, scale, bias, narrows);
    // An infinity or a NaN is no overflow if an input was already not finite, and dst can hold it.
    const bool was_finite = math::max(fabs(x), math::max(fabs(scale), fabs(bias))) < T(INFINITY);
    const bool is_held = value != value ? holds_nan : holds_infinity;
    const bool fits = (value >= T(low)) & (value <= T(high));
    return (!fits) & (was_finite | !is_held);
  }
};

template <class I>
struct IntegerOverflows : Rule {
  TYPEDCOPY_INLINE uint8_t operator()(I x) const { return clamp(x, I(least), I(most)) != x; }
};

struct Same : Rule {
  TYPEDCOPY_INLINE float operator()(float x) const { return x; }
};

// Every backend has a table of these functions, in this order.
using Functions =
    List<Same,  //
         Scale<float, Round::Later>, Scale<float, Round::ToInteger>, Scale<float, Round::AtRandom>,
         Scale<double, Round::Later>, Scale<double, Round::ToInteger>,
         Scale<double, Round::ToNearest>, Scale<double, Round::AtRandom>,     //
         SaturateToUInt64<Round::Later>, SaturateToUInt64<Round::ToInteger>,  //
         Divide<float, Round::Later>, Divide<float, Round::ToInteger>, Divide<double, Round::Later>,
         Divide<double, Round::ToInteger>, Divide<double, Round::ToNearest>,  //
         Divide<float, Round::AtRandom>, Divide<double, Round::AtRandom>,     //
         ScaleOfAmax<float>, ScaleOfAmax<double>, CheckedScale<float>, CheckedScale<double>,
         GlobalScaleOfAmax,  //
         GradientOfValue<float>, GradientOfValue<double>, GradientOfScale<float>,
         GradientOfScale<double>,  //
         RoundInteger<int64_t, Round::ToNearest>, RoundInteger<int64_t, Round::AtRandom>,
         RoundInteger<uint64_t, Round::ToNearest>, RoundInteger<uint64_t, Round::AtRandom>,  //
         ClampInteger<int64_t>, ClampInteger<uint64_t>,                                      //
         Overflows<float>, Overflows<double>, IntegerOverflows<int64_t>,
         IntegerOverflows<uint64_t>>;

template <class Function, class... All>
constexpr int index_in(List<All...>) {
  static_assert((std::is_same_v<Function, All> || ...));
  constexpr bool matches[] = {std::is_same_v<Function, All>...};
  int index = 0;
  while (!matches[index]) ++index;
  return index;
}

template <class Function>
inline constexpr int kIndexOf = index_in<Function>(Functions{});

}  // namespace typedcopy::fused

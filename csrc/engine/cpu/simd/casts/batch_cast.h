// Casts any scalar format to any other, a batch at a time. Each rule of `cast` either does the work
// or reduces the pair of formats to a simpler pair.
#pragma once

#include "engine/cpu/simd/casts/integers.h"
#include "engine/cpu/simd/casts/narrow_floats.h"
#include "engine/cpu/simd/casts/short_to_float8.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <IsSmallInteger F, int Count>
TYPEDCOPY_INLINE Batch<Count> low_bits(const Batch<Count>& x) {
  return each<uint8_t>(x, [](Bytes v) { return v & uint8_t{kAllBits<F>}; });
}

// Clears the bits that do not decide whether a value is zero.
template <class F, int Count>
TYPEDCOPY_INLINE Batch<Count> significant_bits(const Batch<Count>& x) {
  if constexpr (IsComplex<F>) {
    return significant_bits<typename F::Component>(x);
  } else if constexpr (IsFloat<F>) {
    using W = Word<F::bytes>;
    // torch compares with 0 in hardware, where only these formats have subnormals that can flush.
    const bool flushes = F::exponent_bits >= 8 && flushes_subnormals();
    const W keep = F::nan_is_negative_zero ? F::magnitude | F::sign
                   : flushes               ? F::magnitude - F::mantissa
                                           : F::magnitude;
    constexpr W kNeverZero = IsPowerOfTwo<F>;
    return each<W>(x, [=](Vector<W> v) { return (v & keep) | kNeverZero; });
  } else if constexpr (IsSmallInteger<F>) {
    return low_bits<F>(x);
  } else {
    return x;
  }
}

template <class From, int Count>
TYPEDCOPY_INLINE auto to_bool(const Batch<Count>& x) {
  const auto bytes = squeeze<From::bytes>(significant_bits<From>(x));
  const auto bools = each<uint8_t>(
      bytes, [](Vector<uint8_t> v) { return min(v, as<uint8_t>(splat<uint8_t>(1))); });
  if constexpr (From::bytes == 1) {
    return bools;
  } else {
    return collect<From::bytes>(bools);
  }
}

// Every byte of the result is all ones or all zeros, and then masked to 1.0.
template <IsFloat To, int Count>
TYPEDCOPY_INLINE auto bool_to_float(const Batch<Count>& x) {
  using W = Word<To::bytes>;
  constexpr W kOne = [] {
    if constexpr (IsNarrow<To>)
      return encode<To>(0x3f800000u, {});
    else
      return W(To::bias) << To::mantissa_bits;
  }();
  const auto is_false = each<uint8_t>(x, [](Vector<uint8_t> v) { return v == 0; });
  return each<W>(resize<To::bytes, 1, true>(is_false), [](Vector<W> v) { return ~v & kOne; });
}

// `Origin` is the scalar format that the values had before any exact widening to From.
template <class To, class From, class Origin = From, int Count>
TYPEDCOPY_INLINE auto cast(const Batch<Count>& x, [[maybe_unused]] TorchCastRules cast_rules) {
  using format::Float32, format::Float64;
  if constexpr (IsBitwise<To, From>) {
    return x;
  } else if constexpr (IsBool<To>) {
    return to_bool<From>(x);
  } else if constexpr (IsComplex<To> && IsComplex<From>) {
    return cast<typename To::Component, typename From::Component>(x, cast_rules);
  } else if constexpr (IsComplex<From>) {
    return cast<To, typename From::Component>(resize<From::bytes / 2, From::bytes>(x), cast_rules);
  } else if constexpr (IsComplex<To>) {
    return resize<To::bytes, To::bytes / 2>(
        cast<typename To::Component, From, Origin>(x, cast_rules));
  } else if constexpr (IsBool<From> && IsFloat<To>) {
    return bool_to_float<To>(x);
  } else if constexpr (IsBool<From>) {
    return resize<To::bytes, 1>(to_bool<From>(x));
  } else if constexpr (IsSmallInteger<From>) {
    return cast<To, ByteFor<From>>(each<uint8_t>(x, [](Bytes v) { return extended<From>(v); }),
                                   cast_rules);
  } else if constexpr (IsSmallInteger<To> && IsInteger<From>) {
    return low_bits<To>(resize<1, From::bytes>(x));
  } else if constexpr (IsSmallInteger<To> && !IsNarrow<From>) {
    const auto fitting = each<Native<From>>(x, [](auto v) { return within_range_of<To>(v); });
    return low_bits<To>(float_to_integer<format::Signed<8>, From>(fitting));
  } else if constexpr (AvoidsFloat32<To, From>) {
    return cast<To, Float64>(integers_to_odd_doubles<From>(x), cast_rules);
  } else if constexpr (IsInteger<To> && IsInteger<From>) {
    return resize<To::bytes, From::bytes, From::is_signed>(x);
  } else if constexpr (Translates<To, From>) {
    return each<uint8_t>(x, [=](Bytes v) { return translate<To, From>(v, cast_rules); });
  } else if constexpr (WidensByTable<To, From>) {
    return widen_float8<To, From>(spread<2>(x));
  } else if constexpr (NarrowsDirectly<To, From>) {
    Batch<Count / 2> y;
    if (narrow_directly<To, From>(y, x, cast_rules)) [[likely]]
      return y;
    return float32_to_narrow<To, From>(narrow_to_float32<From>(x), cast_rules);
  } else if constexpr (IsNarrow<To> && std::is_same_v<From, Float64>) {
    const auto floats =
        cast_rules.rounds_once ? doubles_to_odd_floats<To>(x) : doubles_to_floats(x);
    return float32_to_narrow<To, Origin>(floats, cast_rules);
  } else if constexpr (std::is_same_v<To, Float64> && IsPowerOfTwo<From>) {
    return power_of_two_to_double<From>(x);
  } else if constexpr (IsNarrow<To>) {
    return float32_to_narrow<To, Origin>(cast<Float32, From>(x, cast_rules), cast_rules);
  } else if constexpr (IsNarrow<From>) {
    return cast<To, Float32>(narrow_to_float32<From>(x), cast_rules);
  } else if constexpr (IsInteger<From>) {
    return integer_to_float<To, From>(x);
  } else if constexpr (IsInteger<To>) {
    return float_to_integer<To, From>(x);
  } else if constexpr (To::bits == 64) {
    return to_doubles<float>(x);
  } else {
    return doubles_to_floats(x);
  }
}

// Whether the cast would begin by widening to 32 bits, which a load can do on the way.
template <class To, class From>
concept WidensFirst =
    !IsSmallInteger<From> && LoadsWidened<From> && !IsBool<To> && !Translates<To, From> &&
    !NarrowsDirectly<To, From> && !WidensByTable<Real<To>, From> &&
    !std::is_same_v<Real<To>, From> && !(IsInteger<To> && IsInteger<From> && To::bytes < 4);

template <class To, class From, int Elements>
TYPEDCOPY_INLINE auto load_and_cast(const char* from, TorchCastRules cast_rules) {
  if constexpr (WidensFirst<To, From>) {
    constexpr int kLanes = kVectorBytes / 4;
    Batch<Elements / kLanes> x;
    TYPEDCOPY_UNROLL for (int i = 0; i < Elements / kLanes; ++i) {
      x.part[i] = load_widened<From>(from + i * kLanes * From::bytes);
    }
    using Wide = std::conditional_t<IsFloat<From>, format::Float32, format::Signed<32>>;
    return cast<To, Wide, From>(x, cast_rules);
  } else {
    return cast<To, From>(load_batch<Elements * From::bytes / kVectorBytes>(from), cast_rules);
  }
}

template <IsNegatable F, int Count>
TYPEDCOPY_INLINE Batch<Count> negate(const Batch<Count>& x) {
  using W = Word<F::bytes>;
  if constexpr (IsComplex<F>) {
    return negate<typename F::Component>(x);
  } else if constexpr (IsSmallInteger<F>) {
    return low_bits<F>(negate<ByteFor<F>>(x));
  } else if constexpr (IsInteger<F>) {
    return each<W>(x, [](Vector<W> v) { return -v; });
  } else if constexpr (F::nan_is_negative_zero) {
    return each<W>(x, [](Vector<W> v) { return (v & W(F::magnitude)) == 0 ? v : v ^ W(F::sign); });
  } else {
    return each<W>(x, [](Vector<W> v) { return v ^ W(F::sign); });
  }
}

template <IsComplex F, int Count>
TYPEDCOPY_INLINE Batch<Count> conjugate(const Batch<Count>& x) {
  const auto negated = negate<F>(x);
  const Register imaginary = zip_slots<F::bytes / 2, 0>(Register{}, ~Register{});
  Batch<Count> y;
  TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i) {
    y.part[i] = x.part[i] ^ ((x.part[i] ^ negated.part[i]) & imaginary);
  }
  return y;
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

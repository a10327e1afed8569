// Integers to and from float32 and float64.
//
// Hardware converts int32 well, and few other integers. So a batch whose values all fit int32 is
// cast through it, and any other batch by bit arithmetic that is exact for every value.
#pragma once

#include "engine/cpu/simd/vector/batch.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class T, int Count>
TYPEDCOPY_INLINE Batch<2 * Count> to_doubles(const Batch<Count>& x) {
  return split(
      x, [](Register v) { return to_doubles<T, 0>(v); },
      [](Register v) { return to_doubles<T, 1>(v); });
}

template <int Count>
TYPEDCOPY_INLINE Batch<Count / 2> doubles_to_floats(const Batch<Count>& x) {
  return merge(x, [](Register a, Register b) { return doubles_to_floats(a, b); });
}

template <class T, int Count>
TYPEDCOPY_INLINE Batch<Count> to_floats(const Batch<Count>& x) {
  return each<T>(x, [](Vector<T> v) { return __builtin_convertvector(v, Vector<float>); });
}

template <bool Signed>
TYPEDCOPY_INLINE Vector<double> int64_to_double(Vector<uint64_t> v) {
  if constexpr (kSet.converts_int64) {
    using Lane = std::conditional_t<Signed, int64_t, uint64_t>;
    return __builtin_convertvector(as<Lane>(v), Vector<double>);
  }
  // Each half goes into the mantissa of a double of the right scale; only their sum rounds.
  constexpr uint64_t kLow = 0x4330000000000000;                               // 2^52
  constexpr uint64_t kHigh = 0x4530000000000000 | (Signed ? 0x80000000 : 0);  // 2^84 (+ 2^63)
  constexpr double kOffset = 0x1p84 + (Signed ? 0x1p63 : 0) + 0x1p52;
  return (as<double>((v >> 32) ^ kHigh) - kOffset) + as<double>((v & 0xffffffff) | kLow);
}

// Merges the low bits that a double cannot hold into one sticky bit, so that a value is rounded
// only once, from double to float.
template <bool Signed>
TYPEDCOPY_INLINE Vector<uint64_t> fit_53_bits(Vector<uint64_t> v) {
  const auto beyond = Signed ? (v + (1ull << 53)) >> 54 : v >> 53;
  const auto lost = Vector<uint64_t>(beyond != 0) & 0x7ff;
  return (v | ((v & lost) + lost)) & ~lost;
}

template <IsFloat To, IsInteger From, int Count>
TYPEDCOPY_INLINE auto integer_to_float(const Batch<Count>& x) {
  constexpr bool kSigned = From::is_signed;
  const auto from_int64 = [](Vector<uint64_t> v) { return int64_to_double<kSigned>(v); };
  if constexpr (From::bits < 32 || (From::bits == 32 && kSigned)) {
    const auto int32s = resize<4, From::bytes, kSigned>(x);
    if constexpr (To::bits == 32) {
      return to_floats<int32_t>(int32s);
    } else {
      return to_doubles<int32_t>(int32s);
    }
  } else if constexpr (From::bits == 32 && To::bits == 32) {
    return to_floats<uint32_t>(x);
  } else if constexpr (From::bits == 32) {
    return each<double>(resize<8, 4>(x), [](Vector<double> v) {
      return as<double>(Register(v) | splat(0x1p52)) - 0x1p52;
    });
  } else if constexpr (To::bits == 64) {
    return each<uint64_t>(x, from_int64);
  } else {
    const auto beyond_int32 = [](Vector<uint64_t> v) {
      return kSigned ? (v + 0x80000000) >> 32 : v >> 31;
    };
    if (!any_bit(each<uint64_t>(x, beyond_int32))) [[likely]] {
      return to_floats<int32_t>(resize<4, 8>(x));
    }
    return doubles_to_floats(
        each<uint64_t>(x, [=](Vector<uint64_t> v) { return from_int64(fit_53_bits<kSigned>(v)); }));
  }
}

// Doubles that round to a narrow float as the integers themselves would.
template <IsInteger From, int Count>
TYPEDCOPY_INLINE auto integers_to_odd_doubles(const Batch<Count>& x) {
  if constexpr (From::bits == 64) {
    return integer_to_float<format::Float64, From>(
        each<uint64_t>(x, [](Vector<uint64_t> v) { return fit_53_bits<From::is_signed>(v); }));
  } else {
    return integer_to_float<format::Float64, From>(x);
  }
}

// The truncated value modulo the lane's range. Infinity and NaN shift out to 0.
template <class F, class V>
TYPEDCOPY_INLINE V truncate_wrapping(V bits) {
  const V significand = (bits & F::mantissa) | (F::mantissa + 1);
  const V exponent = ((bits & F::magnitude) >> F::mantissa_bits) - (F::bias + F::mantissa_bits);
  const V magnitude = shift_left(significand, exponent) | shift_right(significand, -exponent);
  const V negative = V(as<std::make_signed_t<typename F::Code>>(bits) < 0);
  return (magnitude ^ negative) - negative;
}

TYPEDCOPY_INLINE Vector<uint64_t> truncate_to_int64(Vector<uint64_t> bits) {
  const auto magnitude = as<double>(bits & format::Float64::magnitude);
  return magnitude >= 0x1p63 ? INT64_MAX + (bits >> 63) : truncate_wrapping<format::Float64>(bits);
}

template <IsFloat From, int Count>
TYPEDCOPY_INLINE auto truncate_to_int32(const Batch<Count>& x) {
  if constexpr (From::bits == 32) {
    return each<long long>(x, [](Register v) { return truncate_floats(v); });
  } else {
    return merge(x, [](Register a, Register b) { return truncate_doubles(a, b); });
  }
}

template <int Count>
TYPEDCOPY_INLINE bool any_unrepresentable(const Batch<Count>& int32s) {
  auto least = as<int32_t>(int32s.part[0]);
  TYPEDCOPY_UNROLL for (int i = 1; i < Count; ++i) least = min(least, as<int32_t>(int32s.part[i]));
  return any_equal(least, kUnrepresentable);
}

template <IsInteger To, IsFloat From, int Count>
TYPEDCOPY_INLINE auto truncate_exactly(const Batch<Count>& x) {
  using Bits = Vector<typename From::Code>;
  if constexpr (To::bits > From::bits) {
    return truncate_exactly<To, format::Float64>(to_doubles<float>(x));
  } else if constexpr (!IsSaturating<To>) {
    return resize<To::bytes, From::bytes>(
        each<typename From::Code>(x, [](Bits v) { return truncate_wrapping<From>(v); }));
  } else if constexpr (To::bits == 64) {
    return each<uint64_t>(x, [](Bits v) { return truncate_to_int64(v); });
  } else if constexpr (From::bits == 64) {
    return truncate_to_int32<From>(each<double>(x, [](Vector<double> v) {
      return Register(min(v, as<double>(splat<double>(INT32_MAX)))) & Register(v == v);
    }));
  } else {
    return each<float>(x, [](Vector<float> v) {
      return (as<int32_t>(truncate_floats(Register(v))) ^ (v >= 0x1p31f)) & (v == v);
    });
  }
}

template <IsInteger To, IsFloat From, int Count>
TYPEDCOPY_INLINE auto float_to_integer(const Batch<Count>& x) {
  if constexpr (kSet.saturates_truncation && IsSaturating<To> && To::bits == From::bits) {
    return each<long long>(x, [](Register v) { return truncate_saturating<From>(v); });
  } else if constexpr (kSet.saturates_truncation && IsSaturating<To> && To::bits > From::bits) {
    return float_to_integer<To, format::Float64>(to_doubles<float>(x));
  } else {
    const auto int32s = truncate_to_int32<From>(x);
    // The low bits of kUnrepresentable are 0, as are the lowest 8 of any float32 beyond int32.
    constexpr bool kAlwaysRight = WrapsThroughInt32<To> || (To::bits == 8 && From::bits == 32);
    if constexpr (!kAlwaysRight) {
      if (any_unrepresentable(int32s)) [[unlikely]]
        return truncate_exactly<To, From>(x);
    }
    return resize<To::bytes, 4, true>(int32s);
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

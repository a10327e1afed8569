// One algorithm converts every float narrower than 32 bits to and from float32.
//
// `Bits` is uint32_t or a vector of them, so devices, vector kernels and compile-time tables all
// share this code. A NaN keeps its sign and, where there is room, the start of its payload.
#pragma once

#include "scalar/format.h"

namespace typedcopy {
namespace lanes {

// The type that has lanes of T and the shape of `Like`, a 32-bit scalar or a vector of them.
template <class T, class Like>
struct Of {
  typedef T type __attribute__((vector_size(sizeof(Like))));
};
template <class T>
struct Of<T, uint32_t> {
  using type = T;
};

template <class T, class Bits>
TYPEDCOPY_INLINE constexpr auto view(Bits bits) {
  return __builtin_bit_cast(typename Of<T, Bits>::type, bits);
}

// The comparisons here need lanes below 2^31, since x86 compares only signed lanes before AVX-512.
template <class Bits>
TYPEDCOPY_INLINE constexpr auto above(Bits a, uint32_t b) {
  return view<int32_t>(a) > static_cast<int32_t>(b);
}

template <class Bits>
TYPEDCOPY_INLINE constexpr Bits at_most(Bits a, uint32_t limit) {
  const auto x = view<int32_t>(a), y = view<int32_t>(Bits{} + limit);
  return __builtin_bit_cast(Bits, x < y ? x : y);
}

template <class Bits>
TYPEDCOPY_INLINE constexpr Bits larger(Bits a, Bits b) {
  const auto x = view<int32_t>(a), y = view<int32_t>(b);
  return __builtin_bit_cast(Bits, x > y ? x : y);
}

template <class Bits>
TYPEDCOPY_INLINE constexpr Bits at_least(Bits a, uint32_t limit) {
  return larger(a, Bits(Bits{} + limit));
}

}  // namespace lanes

inline constexpr uint32_t kInfinity32 = 0x7f800000;
inline constexpr uint32_t kQuiet32 = 0x00400000;
inline constexpr uint32_t kSign32 = 0x80000000;

template <IsNarrow F>
struct InFloat32 {
  static constexpr int shift = 23 - F::mantissa_bits;
  static constexpr uint32_t rebias = static_cast<uint32_t>(127 - F::bias) << 23;
  static constexpr uint32_t min_normal = rebias + (1 << 23);

  // The code that overflow gives, without its sign.
  TYPEDCOPY_INLINE static constexpr uint32_t limit_code(TorchCastRules cast_rules) {
    const bool finite = F::overflow == format::Overflow::AskTorch
                            ? cast_rules.saturates
                            : F::overflow == format::Overflow::Saturate;
    return F::nonfinite - finite;
  }

  // The value that magnitudes are clamped to ahead of rounding.
  TYPEDCOPY_INLINE static constexpr uint32_t limit(TorchCastRules cast_rules) {
    return (limit_code(cast_rules) << shift) + rebias;
  }
};

// The float32 bits of a code, whose value float32 always holds exactly.
template <IsNarrow F, class Bits>
TYPEDCOPY_INLINE constexpr Bits decode(Bits code) {
  using namespace lanes;
  using In = InFloat32<F>;
  if constexpr (IsPowerOfTwo<F>) {
    // Setting the top mantissa bit turns the lowest code into 2^-127, and the highest into NaN.
    return (code << 23) | (above((code + 1) & 0xfe, 0) ? Bits{} : Bits{} + kQuiet32);
  } else if constexpr (F::exponent_bits == 8) {
    return code << In::shift;
  } else {
    const Bits magnitude = code & F::magnitude;
    const Bits aligned = magnitude << In::shift;
    // A subnormal is the smallest normal with the same mantissa, less its hidden bit.
    const Bits subnormal = __builtin_bit_cast(
        Bits, view<float>(aligned + In::min_normal) - view<float>(In::min_normal));
    Bits bits = above(magnitude, F::mantissa) ? aligned + In::rebias : subnormal;
    if constexpr (F::nan == format::Nan::P3109)
      bits = magnitude == F::magnitude ? Bits{} + kInfinity32 : bits;
    if constexpr (F::nan_is_negative_zero) {
      bits = (F::bits < 8 ? code & kAllBits<F> : code) == F::sign
                 ? Bits{} + (kInfinity32 | kQuiet32)
                 : bits;
    } else if constexpr (F::nan == format::Nan::AllOnes) {
      constexpr uint32_t kNan = kInfinity32 | kQuiet32;
      bits = magnitude == F::magnitude ? aligned | kNan : bits;
    } else if constexpr (F::nan == format::Nan::Ieee) {
      bits = above(magnitude, F::nonfinite - 1) ? aligned | kInfinity32 : bits;
      bits = above(magnitude, F::nonfinite) ? bits | kQuiet32 : bits;
    }
    return bits | ((code & F::sign) << (32 - F::bits));
  }
}

// The exponent field of the power of two nearest to a magnitude. Ties go up. The lowest, 2^-127, is
// a subnormal, so the threshold between it and the next is a special case.
template <class Bits>
TYPEDCOPY_INLINE constexpr Bits nearest_power_of_two(Bits magnitude, TorchCastRules cast_rules) {
  constexpr uint32_t kHalfway = 1 << 22;
  const uint32_t last_of_lowest = cast_rules.lowest_to_nearest ? kHalfway * 3 / 2 - 1 : kHalfway;
  return lanes::above(magnitude, last_of_lowest) ? (magnitude + kHalfway) >> 23 : Bits{};
}

// Cuts a double's mantissa to two bits more than F has, and sets the last if any were
// lost. The result passes through float32 unchanged, even as a subnormal, and rounds to F
// as the double would.
template <IsNarrow F, class Bits>
TYPEDCOPY_INLINE constexpr Bits round_to_odd(Bits bits) {
  constexpr uint64_t kLost = format::Float64::mantissa >> (F::mantissa_bits + 2);
  return (bits | ((bits & kLost) + kLost)) & ~kLost;
}

// The code nearest to a float32, ties to even. If F has no NaN, a NaN gives the largest code.
template <IsNarrow F, class Bits>
TYPEDCOPY_INLINE constexpr Bits encode(Bits bits, TorchCastRules cast_rules) {
  using namespace lanes;
  using In = InFloat32<F>;
  constexpr uint32_t kBelowHalf = (1u << (In::shift - 1)) - 1;
  const Bits magnitude = bits & ~kSign32;
  if constexpr (IsPowerOfTwo<F>) {
    const Bits code = nearest_power_of_two(at_most(magnitude, In::limit(cast_rules)), cast_rules);
    return above(magnitude, kInfinity32) ? Bits{} + F::nonfinite : code;
  } else if constexpr (F::exponent_bits == 8) {
    const Bits rounded = bits + kBelowHalf + ((bits >> In::shift) & 1);
    return (above(magnitude, kInfinity32) ? bits | kQuiet32 : rounded) >> In::shift;
  } else {
    // Adding 2^23 units in the last place leaves the significand, rounded by the hardware, in
    // the low bits of the sum. Holding the unit at that of the smallest normal covers subnormals.
    const Bits clamped = at_most(magnitude, In::limit(cast_rules));
    const Bits binade = at_least(clamped & kInfinity32, In::min_normal);
    const Bits magic = binade + (In::shift << 23);
    const Bits sum = __builtin_bit_cast(Bits, view<float>(clamped) + view<float>(magic));
    Bits code = (sum - magic) + ((binade - In::min_normal) >> In::shift);
    if constexpr (F::mantissa_bits == 0) {
      // The hardware takes every tie up to the significand 2, but it is the code that must be even.
      code = clamped == (binade | kQuiet32) ? code & ~1u : code;
    }

    const Bits sign = (bits >> (32 - F::bits)) & F::sign;
    [[maybe_unused]] const auto is_nan = above(magnitude, kInfinity32);
    if constexpr (F::nan == format::Nan::None) {
      return sign | code;
    } else if constexpr (F::nan_is_negative_zero) {
      return is_nan ? Bits{} + F::sign : above(code, 0) ? code | sign : code;
    } else if constexpr (F::nan == format::Nan::Ieee && F::bits == 16) {
      const Bits payload = ((bits | kQuiet32) >> In::shift) & F::mantissa;
      return sign | (is_nan ? payload | F::nonfinite : code);
    } else {
      return sign | (is_nan ? Bits{} + F::magnitude : code);
    }
  }
}

// As `encode`, for a cast. If F has no NaN, a NaN gives a zero of the other sign, as in ml_dtypes.
template <IsNarrow F, class Bits>
TYPEDCOPY_INLINE constexpr Bits encode_any(Bits bits, TorchCastRules cast_rules) {
  const Bits code = encode<F>(bits, cast_rules);
  if constexpr (F::nan != format::Nan::None) return code;
  return lanes::above(Bits(bits & ~kSign32), kInfinity32) ? ~code & F::sign : code;
}

}  // namespace typedcopy

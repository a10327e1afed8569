// The definition of every cast, one element at a time. Devices run this code. The CPU's vector
// kernels build their tables from it and are tested against it.
#pragma once

#include "scalar/narrow_float.h"

namespace typedcopy {

template <class W>
struct Pair {
  W real;
  W imaginary;
};

template <class F>
struct StorageOf {
  using type = Word<F::bytes>;
};
template <IsComplex F>
struct StorageOf<F> {
  using type = Pair<Word<F::bytes / 2>>;
};
// The bits of one element.
template <class F>
using Storage = typename StorageOf<F>::type;

// The C++ type that holds a float32, a float64 or an integer.
template <class F>
struct NativeOf {
  using type = std::conditional_t<F::bits == 32, float, double>;
};
template <IsInteger F>
struct NativeOf<F> {
  using type = std::conditional_t<F::is_signed, std::make_signed_t<Word<F::bytes>>, Word<F::bytes>>;
};
template <class F>
using Native = typename NativeOf<F>::type;

template <class F>
TYPEDCOPY_INLINE constexpr bool is_nonzero(Storage<F> x) {
  if constexpr (IsComplex<F>) {
    return is_nonzero<typename F::Component>(x.real | x.imaginary);
  } else if constexpr (IsFloat<F>) {
    return IsPowerOfTwo<F> ||
           (x & (F::nan_is_negative_zero ? F::magnitude | F::sign : F::magnitude));
  } else if constexpr (IsSmallInteger<F>) {
    return x & kAllBits<F>;
  } else {
    return x != 0;
  }
}

template <IsNegatable F>
TYPEDCOPY_INLINE constexpr Storage<F> negative(Storage<F> x) {
  if constexpr (IsComplex<F>) {
    using C = typename F::Component;
    return {negative<C>(x.real), negative<C>(x.imaginary)};
  } else if constexpr (IsSmallInteger<F>) {
    return (0 - x) & kAllBits<F>;
  } else if constexpr (IsInteger<F>) {
    return 0 - x;
  } else {
    return F::nan_is_negative_zero && (x & F::magnitude) == 0 ? x : x ^ F::sign;
  }
}

// Applies torch's lazy sign bits, which turns stored bits into their value, or the reverse.
template <class F>
TYPEDCOPY_INLINE constexpr Storage<F> with_signs(Storage<F> x, [[maybe_unused]] bool negated,
                                                 [[maybe_unused]] bool conjugated) {
  if constexpr (IsNegatable<F>) {
    if (negated) x = negative<F>(x);
  }
  if constexpr (IsComplex<F>) {
    if (conjugated) x.imaginary = negative<typename F::Component>(x.imaginary);
  }
  return x;
}

// Casts float32 or float64 to an integer. It works on bits, since C++ leaves overflow undefined.
template <IsInteger To, IsFloat From>
TYPEDCOPY_INLINE constexpr Storage<To> truncate(Storage<From> x) {
  const Storage<From> magnitude = x & From::magnitude;
  const bool is_negative = x & From::sign;
  const int exponent = int(magnitude >> From::mantissa_bits) - From::bias;
  if (magnitude > From::nonfinite || exponent < 0) return 0;
  if (WrapsThroughInt32<To> && exponent >= 31) return 0;
  if (IsSaturating<To> && exponent >= To::bits - 1) {
    return Storage<To>(Storage<To>(-1) >> 1) + is_negative;
  }
  using Wide = Word<(From::bits < To::bits ? To::bytes : From::bytes)>;
  const Wide significand = (x & From::mantissa) | (From::mantissa + 1);
  const int shift = exponent - From::mantissa_bits;
  const Wide value = shift >= To::bits ? 0
                     : shift >= 0      ? significand << shift
                                       : significand >> -shift;
  return Storage<To>(is_negative ? 0 - value : value);
}

// The value of a small integer, in a byte. `Bytes` is a uint8_t or a vector of them.
template <IsSmallInteger F, class Bytes>
TYPEDCOPY_INLINE constexpr Bytes extended(Bytes code) {
  constexpr uint8_t kSign = F::is_signed ? 1 << (F::bits - 1) : 0;
  return Bytes(((code & uint8_t{kAllBits<F>}) ^ kSign) - kSign);
}

// A float saturates to a small integer, and a NaN gives 0. `Floats` may be a vector.
template <IsSmallInteger F, class Floats>
TYPEDCOPY_INLINE constexpr Floats within_range_of(Floats x) {
  constexpr int kMost = kAllBits<F> >> F::is_signed, kLeast = F::is_signed ? -kMost - 1 : 0;
  const Floats number = x == x ? x : 0;
  const Floats high = number > kLeast ? number : kLeast;
  return high < kMost ? high : kMost;
}

// Converts an integer to a double that later rounds as the integer would. Where it has more than 53
// bits, the lowest fold into one sticky bit.
template <class I>
TYPEDCOPY_INLINE constexpr double to_odd(I x) {
  const uint64_t magnitude = x > 0 ? uint64_t(x) : 0 - uint64_t(x);
  const uint64_t lost = magnitude >> 53 ? 0x7ff : 0;
  const double value = double((magnitude | ((magnitude & lost) + lost)) & ~lost);
  return x > 0 ? value : 0 - value;
}

// Casts between float32 and float64. A NaN is built bit by bit, since processors differ on it.
template <IsFloat To, IsFloat From>
TYPEDCOPY_INLINE constexpr Storage<To> change_precision(Storage<From> x) {
  if ((x & From::magnitude) <= From::nonfinite) {
    return __builtin_bit_cast(Storage<To>, Native<To>(__builtin_bit_cast(Native<From>, x)));
  }
  const uint64_t payload = uint64_t(x) << (64 - From::mantissa_bits) | 1ull << 63;
  return (x & From::sign ? To::sign : 0) | To::nonfinite | payload >> (64 - To::mantissa_bits);
}

template <class To, class From>
TYPEDCOPY_INLINE constexpr Storage<To> cast_one(Storage<From> x,
                                                [[maybe_unused]] TorchCastRules cast_rules) {
  using format::Float32;
  if constexpr (IsBitwise<To, From>) {
    return x;
  } else if constexpr (IsBool<To>) {
    return is_nonzero<From>(x);
  } else if constexpr (IsComplex<To> && IsComplex<From>) {
    using T = typename To::Component;
    using F = typename From::Component;
    return {cast_one<T, F>(x.real, cast_rules), cast_one<T, F>(x.imaginary, cast_rules)};
  } else if constexpr (IsComplex<From>) {
    return cast_one<To, typename From::Component>(x.real, cast_rules);
  } else if constexpr (IsComplex<To>) {
    return {cast_one<typename To::Component, From>(x, cast_rules), 0};
  } else if constexpr (IsBool<From>) {
    return cast_one<To, format::Unsigned<8>>(x != 0, cast_rules);
  } else if constexpr (IsSmallInteger<From>) {
    return cast_one<To, ByteFor<From>>(extended<From>(x), cast_rules);
  } else if constexpr (AvoidsFloat32<To, From>) {
    return cast_one<To, format::Float64>(__builtin_bit_cast(uint64_t, to_odd(Native<From>(x))),
                                         cast_rules);
  } else if constexpr (IsNarrow<From>) {
    return cast_one<To, Float32>(decode<From>(uint32_t{x}), cast_rules);
  } else if constexpr (IsNarrow<To>) {
    if constexpr (std::is_same_v<From, format::Float64>) {
      if (cast_rules.rounds_once) x = round_to_odd<To>(x);
    }
    return Storage<To>(encode_any<To>(cast_one<Float32, From>(x, cast_rules), cast_rules));
  } else if constexpr (IsSmallInteger<To> && IsInteger<From>) {
    return x & kAllBits<To>;
  } else if constexpr (IsSmallInteger<To>) {
    return int(within_range_of<To>(__builtin_bit_cast(Native<From>, x))) & kAllBits<To>;
  } else if constexpr (IsInteger<From>) {
    return __builtin_bit_cast(Storage<To>, Native<To>(Native<From>(x)));
  } else if constexpr (IsInteger<To>) {
    return truncate<To, From>(x);
  } else {
    return change_precision<To, From>(x);
  }
}

}  // namespace typedcopy

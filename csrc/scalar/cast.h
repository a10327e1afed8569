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
    return F::mantissa_bits == 0 || (F::nan == format::Nan::NegativeZero ? x : x & F::magnitude);
  } else {
    return x != 0;
  }
}

template <IsNegatable F>
TYPEDCOPY_INLINE constexpr Storage<F> negative(Storage<F> x) {
  if constexpr (IsComplex<F>) {
    using C = typename F::Component;
    return {negative<C>(x.real), negative<C>(x.imaginary)};
  } else if constexpr (IsInteger<F>) {
    return 0 - x;
  } else {
    return F::nan == format::Nan::NegativeZero && (x & F::magnitude) == 0 ? x : x ^ F::sign;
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
  } else if constexpr (IsNarrow<From>) {
    return cast_one<To, Float32>(decode<From>(uint32_t{x}), cast_rules);
  } else if constexpr (IsNarrow<To>) {
    if constexpr (std::is_same_v<From, format::Float64>) {
      if (cast_rules.rounds_once) x = round_to_odd<To>(x);
    }
    return Storage<To>(encode<To>(cast_one<Float32, From>(x, cast_rules), cast_rules));
  } else if constexpr (IsInteger<From>) {
    return __builtin_bit_cast(Storage<To>, Native<To>(Native<From>(x)));
  } else if constexpr (IsInteger<To>) {
    return truncate<To, From>(x);
  } else {
    return change_precision<To, From>(x);
  }
}

}  // namespace typedcopy

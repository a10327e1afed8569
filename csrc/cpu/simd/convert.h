// Any format to any other, a batch at a time. Each rule peels one layer off a pair.
#pragma once

#include "core/narrow_float.h"
#include "cpu/simd/float8.h"
#include "cpu/simd/integers.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <IsNarrow From, int Count>
TYPEDCOPY_INLINE auto narrow_to_float32(const Batch<Count>& x) {
  const auto from_bfloat16 = [](const auto& spread_out) {
    return zip<2>(spread_out, [](Register) { return Register{}; }, [](Register v) { return v; });
  };
  if constexpr (std::is_same_v<From, format::BFloat16>) {
    return from_bfloat16(spread<2>(x));
  } else if constexpr (WidensByTable<format::BFloat16, From>) {
    return from_bfloat16(widen_float8<format::BFloat16, From>(spread<4>(x)));
  } else if constexpr (kHasAvx2 && std::is_same_v<From, format::Half>) {
    return split(
        x, [](Register v) { return halves_to_floats<0>(v); },
        [](Register v) { return halves_to_floats<1>(v); });
  } else {
    return map<uint32_t>(resize<4, From::bytes>(x),
                         [](Vector<uint32_t> v) { return decode<From>(v); });
  }
}

template <IsNarrow To, int Count>
TYPEDCOPY_INLINE auto float32_to_narrow(const Batch<Count>& x, bool saturate) {
  if constexpr (NarrowsFromBFloat16<To>) {
    return narrow_bfloat16<To>(round_to_odd(x), saturate);
  } else if constexpr (kHasAvx2 && std::is_same_v<To, format::Half>) {
    return merge(x, [](Register a, Register b) { return floats_to_halves(a, b); });
  } else {
    const auto codes =
        pack<4>(map<uint32_t>(x, [=](Vector<uint32_t> v) { return encode<To>(v, saturate); }));
    if constexpr (To::bytes == 2) {
      return codes;
    } else {
      return pack<2>(codes);
    }
  }
}

// Bytes that are zero exactly where the elements of `Width` bytes were. They need collecting.
template <int Width, int Count>
TYPEDCOPY_INLINE auto squeeze(const Batch<Count>& x) {
  if constexpr (Width == 1) {
    return x;
  } else {
    return squeeze<Width / 2>(merge(x, [](Register a, Register b) { return squeeze_slots(a, b); }));
  }
}

// Clears the bits that do not decide whether a value is zero.
template <class F, int Count>
TYPEDCOPY_INLINE Batch<Count> significant_bits(const Batch<Count>& x) {
  if constexpr (IsComplex<F>) {
    return significant_bits<typename F::Component>(x);
  } else if constexpr (IsFloat<F>) {
    using W = Word<F::bytes>;
    constexpr W kKeep = F::nan == format::Nan::NegativeZero ? W(-1) : F::magnitude;
    constexpr W kNeverZero = F::mantissa_bits == 0;
    return map<W>(x, [](Vector<W> v) { return (v & kKeep) | kNeverZero; });
  } else {
    return x;
  }
}

template <class From, int Count>
TYPEDCOPY_INLINE auto to_bool(const Batch<Count>& x) {
  const auto bytes = squeeze<From::bytes>(significant_bits<From>(x));
  const auto bools =
      map<uint8_t>(bytes, [](Vector<uint8_t> v) { return min(v, as<uint8_t>(splat<uint8_t>(1))); });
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
      return encode<To>(0x3f800000u, false);
    else
      return W(To::bias) << To::mantissa_bits;
  }();
  const auto is_false = map<uint8_t>(x, [](Vector<uint8_t> v) { return v == 0; });
  return map<W>(resize<To::bytes, 1, true>(is_false), [](Vector<W> v) { return ~v & kOne; });
}

template <class To, class From, int Count>
TYPEDCOPY_INLINE auto convert(const Batch<Count>& x, [[maybe_unused]] bool saturate) {
  using format::BFloat16, format::Float32;
  if constexpr (IsBitwise<To, From>) {
    return x;
  } else if constexpr (IsBool<To>) {
    return to_bool<From>(x);
  } else if constexpr (IsComplex<To> && IsComplex<From>) {
    return convert<typename To::Component, typename From::Component>(x, saturate);
  } else if constexpr (IsComplex<From>) {
    return convert<To, typename From::Component>(resize<From::bytes / 2, From::bytes>(x), saturate);
  } else if constexpr (IsComplex<To>) {
    return resize<To::bytes, To::bytes / 2>(convert<typename To::Component, From>(x, saturate));
  } else if constexpr (IsBool<From> && IsFloat<To>) {
    return bool_to_float<To>(x);
  } else if constexpr (IsBool<From>) {
    return resize<To::bytes, 1>(to_bool<From>(x));
  } else if constexpr (IsInteger<To> && IsInteger<From>) {
    return resize<To::bytes, From::bytes, From::is_signed>(x);
  } else if constexpr (WidensByTable<To, From>) {
    return widen_float8<To, From>(spread<2>(x));
  } else if constexpr (NarrowsFromBFloat16<To> &&
                       (std::is_same_v<From, BFloat16> || WidensByTable<BFloat16, From>)) {
    return narrow_bfloat16<To>(convert<BFloat16, From>(x, saturate), saturate);
  } else if constexpr (IsNarrow<From>) {
    return convert<To, Float32>(narrow_to_float32<From>(x), saturate);
  } else if constexpr (IsNarrow<To>) {
    return float32_to_narrow<To>(convert<Float32, From>(x, saturate), saturate);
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

template <IsNegatable F, int Count>
TYPEDCOPY_INLINE Batch<Count> negate(const Batch<Count>& x) {
  using W = Word<F::bytes>;
  if constexpr (IsComplex<F>) {
    return negate<typename F::Component>(x);
  } else if constexpr (IsInteger<F>) {
    return map<W>(x, [](Vector<W> v) { return -v; });
  } else if constexpr (F::nan == format::Nan::NegativeZero) {
    return map<W>(x, [](Vector<W> v) { return (v & W(F::magnitude)) == 0 ? v : v ^ W(F::sign); });
  } else {
    return map<W>(x, [](Vector<W> v) { return v ^ W(F::sign); });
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

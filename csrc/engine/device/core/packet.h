// Adjacent elements that move in one access, and their casts.
#pragma once

#include <math.h>

#include "device/kernels.h"
#include "engine/core/access.h"
#include "scalar/cast.h"

namespace typedcopy::device {

inline constexpr int kPacketBytes = 16;  // the widest access

template <class F, int Count>
struct alignas(F::bytes* Count < kPacketBytes ? F::bytes * Count : kPacketBytes) Packet {
  Storage<F> at[Count];
};

// An element of which only the width is known.
template <int Bytes>
using Raw =
    std::conditional_t<Bytes == 16, format::Complex<format::Float64>, format::Opaque<8 * Bytes>>;

// One packet cut into several.
template <class F, int Count, int Parts>
struct Packets {
  Packet<F, Count> at[Parts];
};

template <int Count, class F, int Whole>
TYPEDCOPY_INLINE auto cut(const Packet<F, Whole>& x) {
  return bits_as<Packets<F, Count, Whole / Count>>(x);
}

template <class F, int Count, int Parts>
TYPEDCOPY_INLINE auto join(const Packets<F, Count, Parts>& x) {
  return bits_as<Packet<F, Count * Parts>>(x);
}

// The types that models keep their tensors in. Kernels cast these without a call, and float32 holds
// all their values.
template <class F>
concept IsCommon = std::is_same_v<F, format::Float32> || (IsFloat<F> && F::bytes == 2) ||
                   (F::bytes == 1 && (IsBool<F> || (IsInteger<F> && !IsSmallInteger<F>) ||
                                      (F::has_sign_bit && F::nan != format::Nan::NegativeZero)));

template <class To, class From, int Count>
TYPEDCOPY_INLINE Packet<To, Count> cast_each(const Packet<From, Count>& x,
                                             TorchCastRules cast_rules) {
  Packet<To, Count> y;
  TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; ++i) {
    y.at[i] = cast_one<To, From>(x.at[i], cast_rules);
  }
  return y;
}

template <class To, class From, int Count, class Convert>
TYPEDCOPY_INLINE Packet<To, Count> by_pairs(const Packet<From, Count>& x, Convert convert) {
  using Pair = Word<2 * From::bytes>;
  Packet<Raw<2 * To::bytes>, Count / 2> y;
  TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count / 2; ++i) {
    y.at[i] = convert(Pair(x.at[2 * i] | Pair{x.at[2 * i + 1]} << From::bits));
  }
  return bits_as<Packet<To, Count>>(y);
}

template <int Count>
TYPEDCOPY_INLINE bool has_nan(const Packet<format::Float32, Count>& x) {
  bool found = false;
  TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; i += 2) {
    const float a = bits_as<float>(x.at[i]), b = bits_as<float>(x.at[i + 1]);
    found |= (a != a) | (b != b);  // one instruction
  }
  return found;
}

template <int Count>
TYPEDCOPY_INLINE bool is_within(const Packet<format::Float32, Count>& x, uint32_t bound) {
  bool all = true;
  TYPEDCOPY_DEVICE_UNROLL for (const uint32_t bits : x.at) {
    all &= fabsf(bits_as<float>(bits)) <= bits_as<float>(bound);
  }
  return all;
}

// Casts with the processor's own conversions, which agree with cast_one except for NaN and some
// values out of range. Returns false for a packet with one of those, which then needs cast_each.
template <class To, class From, int Count>
TYPEDCOPY_INLINE bool try_cast(const Packet<From, Count>& x, Packet<To, Count>& y,
                               TorchCastRules cast_rules) {
  using format::Float32;
  constexpr bool kWidens = std::is_same_v<To, Float32>;
  constexpr bool kNarrows = std::is_same_v<From, Float32>;
  if constexpr (kWidens && Count > 1 && requires { Hardware<From>::widen; }) {
    y = by_pairs<To>(x, [](auto pair) { return Hardware<From>::widen(pair); });
    return !has_nan(y);
  } else if constexpr (kNarrows && Count > 1 && requires { Hardware<To>::narrow; }) {
    y = by_pairs<To>(x, [](auto pair) { return Hardware<To>::narrow(pair); });
    if constexpr (!Hardware<To>::saturates) return !has_nan(x);
    const bool should_saturate = InFloat32<To>::limit_code(cast_rules) < To::nonfinite;
    return is_within(x, should_saturate ? kInfinity32 : decode<To>(To::nonfinite - 1));
  } else if constexpr (kNarrows && IsInteger<To> && To::bits == 8) {
    constexpr uint32_t kLastBelow2To31 = 0x4effffff;
    if (!is_within(x, kLastBelow2To31)) return false;
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; ++i) {
      y.at[i] = Storage<To>(int32_t(bits_as<float>(x.at[i])));
    }
    return true;
  } else if constexpr (!kWidens && !kNarrows && IsCommon<To> && IsCommon<From> &&
                       (IsNarrow<To> || IsNarrow<From>) && !IsBitwise<To, From>) {
    Packet<Float32, Count> wide;
    return try_cast(x, wide, cast_rules) && try_cast(wide, y, cast_rules);
  } else {
    y = cast_each<To>(x, cast_rules);
    return true;
  }
}

template <class To, class From, int Count>
TYPEDCOPY_INLINE Packet<To, Count> cast_packet(const Packet<From, Count>& x,
                                               TorchCastRules cast_rules) {
  Packet<To, Count> y;
  if (try_cast(x, y, cast_rules)) [[likely]] {
    return y;
  }
  return cast_each<To>(x, cast_rules);
}

}  // namespace typedcopy::device

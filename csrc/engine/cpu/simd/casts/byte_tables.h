// Conversions from 8-bit types by table look-up, a whole register of bytes at a time. The tables
// are filled at compile time from scalar/cast.h, which also shows which pairs each scheme fits.
#pragma once

#include "engine/cpu/simd/vector/batch.h"
#include "scalar/cast.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// 16 entries, repeated in every slot.
struct ByteTable {
  alignas(kVectorBytes) uint8_t bytes[kVectorBytes] = {};

  constexpr void set(int index, uint32_t value) {
    for (int slot = 0; slot < kSlots; ++slot) bytes[16 * slot + index] = uint8_t(value);
  }

  // The contract of look_up in portable.h says what an index beyond the table gives.
  TYPEDCOPY_INLINE Bytes operator[](Bytes index) const {
    return look_up(load<Bytes>(bytes), index);
  }

  // An index that finds entry First + i, or 0 if there is none. One less finds the entry before.
  template <int First>
  TYPEDCOPY_INLINE static Bytes index_or_none(Bytes i) {
    constexpr uint8_t kOffset = (kSet.look_up_wraps ? 0x70 : 0) + First;
    return kOffset ? add_saturating(i, Bytes{} + kOffset) : i;
  }
};

// The float of 8 bits or fewer with that magnitude, and the sign that is the high bit of `sign`.
template <IsFloat F>
TYPEDCOPY_INLINE Bytes with_sign(Bytes magnitude, Bytes sign) {
  if constexpr (!F::has_sign_bit) return magnitude;
  if constexpr (F::nan_is_negative_zero) sign &= ~Bytes(magnitude == 0);
  return magnitude | Bytes(Shorts(sign & 0x80) >> (8 - F::bits));
}

// Computes any function from bytes to bytes as a sum over a chain of tables, if look_up wraps.
// Table k is indexed by x - 16k, so it answers for every x from 16k on, and holds the difference
// from the table before it. Where the function repeats itself there is no difference, and so no
// table. Two things make it repeat more: a signed source is looked up by its magnitude, and between
// floats the steady rise of the codes is subtracted first.
template <class To, class From>
struct Translation {
  static constexpr bool by_magnitude = IsSigned<From>;
  // The rise is the high bits of the magnitude, shifted right by this; -1 for none.
  static constexpr int slope = [] {
    if constexpr (IsFloat<To> && From::has_sign_bit) {
      const int lost = From::mantissa_bits - To::mantissa_bits;
      if (lost >= 0 && lost <= 4) return lost;
    }
    return -1;
  }();
  ByteTable tables[2][16];  // by TorchCastRules::saturates
  bool needed[16] = {};
  int length = 0;
  uint8_t odd_one[2] = {};  // the correction for 0x80, which has no positive twin

  constexpr Translation() {
    for (int saturate = 0; saturate < 2; ++saturate) {
      const auto of = [=](int x) { return cast_one<To, From>(uint8_t(x), {saturate == 1}); };
      for (int x = 0; x < (by_magnitude ? 128 : 256); ++x) {
        const int rise = slope < 0 ? 0 : 16 >> slope;
        const uint8_t difference = of(x) - (x % 128 < 16 ? 0 : of(x - 16) + rise);
        tables[saturate][x / 16].set(x % 16, difference);
        needed[x / 16] |= difference != 0;
      }
      const uint8_t chained = IsInteger<From> ? 0 : of(0);
      if (by_magnitude) odd_one[saturate] = of(0x80) ^ negated(chained);
    }
    for (const bool is_needed : needed) length += is_needed;
  }

  static constexpr uint8_t negated(uint8_t magnitude) {
    if constexpr (IsNegatable<To>) return negative<To>(magnitude);
    return magnitude;
  }
};

template <class To, class From>
inline constexpr Translation<To, From> kTranslation;

// A longer chain than this loses to arithmetic in wider lanes. A chain keeps the sign, which a NaN
// does not in a float that has none.
template <class To, class From>
concept HasShortChain = kSet.look_up_wraps && (!IsFloat<To> || range_of<To>().has_nan) &&
                        kTranslation<To, From>.length <= 10;

template <class To, class From>
concept Translates = To::bits == 8 && From::bits == 8 && (IsFloat<To> || IsFloat<From>) &&
                     (kSet.looks_up_any_byte || HasShortChain<To, From>);

// The result of the cast for each of the 256 bytes.
template <class To, class From, bool Saturates>
inline constexpr auto kResults = [] {
  struct {
    uint8_t of[256];
  } results{};
  for (int x = 0; x < 256; ++x) results.of[x] = cast_one<To, From>(uint8_t(x), {Saturates});
  return results;
}();

template <class To, class From>
  requires(kSet.looks_up_any_byte)
TYPEDCOPY_INLINE Bytes translate(Bytes x, TorchCastRules cast_rules) {
  constexpr bool kAsks = To::overflow == format::Overflow::AskTorch;
  return look_up_any(
      cast_rules.saturates ? kResults<To, From, kAsks>.of : kResults<To, From, false>.of, x);
}

template <class To, class From>
  requires(!kSet.looks_up_any_byte)
TYPEDCOPY_INLINE Bytes translate(Bytes x, TorchCastRules cast_rules) {
  constexpr const Translation<To, From>& kChain = kTranslation<To, From>;
  const int variant = To::overflow == format::Overflow::AskTorch && cast_rules.saturates;
  const Bytes magnitude = !kChain.by_magnitude ? x : IsInteger<From> ? Bytes(min(x, -x)) : x & 0x7f;
  Bytes y{};
  if constexpr (kChain.slope >= 0) y = Bytes(as<uint16_t>(x & 0x70) >> kChain.slope);
  TYPEDCOPY_UNROLL for (int k = 0; k < 16; ++k) {
    if (!kChain.needed[k]) continue;
    const auto from = as<int8_t>(k < 8 ? magnitude : magnitude ^ 0x80);
    const auto index =
        k % 8 ? subtract_saturating(from, as<int8_t>(splat<uint8_t>(k % 8 * 16))) : from;
    y += kChain.tables[variant][k][Bytes(index)];
  }
  if constexpr (kChain.by_magnitude && IsInteger<To>) {
    y = apply_sign(y, x);
  } else if constexpr (kChain.by_magnitude && To::has_sign_bit) {
    y = with_sign<To>(y, x);
  }
  if constexpr (kChain.odd_one[0] || kChain.odd_one[1]) {
    y ^= Bytes(x == 0x80) & kChain.odd_one[variant];
  }
  return y;
}

// Widening a float shifts its code and adds a constant, except for a few codes at each end:
// subnormals, infinity and NaN. Rotated to sit side by side, they index a table of corrections.
template <class To, class From>
struct Widening {
  static constexpr int shift = To::mantissa_bits - From::mantissa_bits;
  static constexpr int rebias = (To::bias - From::bias) * (1 << To::mantissa_bits);
  // The part of the rebias below bit 8 is added ahead of the shift, so that it carries.
  static constexpr uint8_t nudge = shift < 0 ? 0 : (rebias & 0xff) >> shift;
  static constexpr int rotation = From::magnitude + 1 - From::nonfinite;
  // Where NaN is negative zero, entry 0 is set aside for it.
  static constexpr int first = From::nan_is_negative_zero;
  ByteTable low, high;
  bool complete = shift >= 0 && shift <= 8;

  constexpr Widening() {
    for (uint32_t code = 0; complete && code <= From::magnitude + first; ++code) {
      const uint32_t linear =
          (uint8_t((code & From::magnitude) + nudge) << shift) + (rebias & ~0xff);
      const uint32_t correction =
          ((cast_one<To, From>(uint8_t(code), {}) & To::magnitude) ^ linear) & 0xffff;
      const uint32_t index =
          code > From::magnitude ? 0 : first + ((code + rotation) & From::magnitude);
      if (index < 16) {
        low.set(index, correction);
        high.set(index, correction >> 8);
      } else {
        complete = correction == 0;
      }
    }
  }
};

template <class To, class From>
inline constexpr Widening<To, From> kWidening;

template <class To, class From>
concept WidensByTable =
    kSet.looks_up && IsFloat<From> && From::bytes == 1 &&
    (std::is_same_v<To, format::BFloat16> || std::is_same_v<To, format::Half>) &&
    kWidening<To, From>.complete;

// x86 has no shifts of bytes.
template <int Count>
TYPEDCOPY_INLINE Bytes shift_bytes_left(Bytes v) {
  return as<uint8_t>(as<uint16_t>(v) << Count) & uint8_t(0xff << Count);
}

template <int Count>
TYPEDCOPY_INLINE Bytes shift_bytes_right(Bytes v) {
  return as<uint8_t>(as<uint16_t>(v) >> Count) & uint8_t(0xff >> Count);
}

// Computes the result's low and high bytes separately. The batch must have been through `spread`.
template <class To, class From, int Count>
  requires WidensByTable<To, From>
TYPEDCOPY_INLINE Batch<2 * Count> widen_float8(const Batch<Count>& x) {
  using W = Widening<To, From>;
  const auto& tables = kWidening<To, From>;
  const auto magnitude = [](Bytes code) { return (code & uint8_t(From::magnitude)) + W::nudge; };
  const auto correction = [](const ByteTable& table, Bytes code) {
    const Bytes rotated = (code + uint8_t(W::rotation)) & uint8_t(From::magnitude);
    const Bytes index = ByteTable::index_or_none<W::first>(rotated);
    if constexpr (!W::first) return table[index];
    const Bytes is_nan = Bytes((code & uint8_t{kAllBits<From>}) == uint8_t{From::sign});
    return table[W::rotation ? index - (is_nan & uint8_t{W::rotation + 1}) : index + is_nan];
  };
  const auto low = [&](Register v) {
    const Bytes code = as<uint8_t>(v);
    return Register(shift_bytes_left<W::shift>(magnitude(code)) ^ correction(tables.low, code));
  };
  const auto high = [&](Register v) {
    const Bytes code = as<uint8_t>(v);
    const Bytes linear = shift_bytes_right<8 - W::shift>(magnitude(code)) + uint8_t(W::rebias >> 8);
    const Bytes sign = Bytes(Shorts(code & uint8_t{From::sign}) << (8 - From::bits));
    return Register((linear ^ correction(tables.high, code)) | sign);
  };
  return zip<1>(x, low, high);
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

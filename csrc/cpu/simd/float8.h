// Eight-bit floats in 8- and 16-bit lanes, two to four times as many at once as float32 allows.
// The bits are those of core/narrow_float.h.
#pragma once

#include "core/narrow_float.h"
#include "cpu/simd/batch.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// A table for `look_up`.
struct ByteTable {
  alignas(kVectorBytes) uint8_t bytes[kVectorBytes] = {};

  constexpr void set(int index, uint32_t value) {
    for (int slot = 0; slot < kSlots; ++slot) bytes[16 * slot + index] = uint8_t(value);
  }
};

// Widening a float shifts its code and adds a constant, but for a few codes at each end:
// subnormals, infinity and NaN. Rotated to sit side by side, they index a table of corrections.
template <class To, class From>
struct Widening {
  static constexpr int shift = To::mantissa_bits - From::mantissa_bits;
  static constexpr int rebias = (To::bias - From::bias) * (1 << To::mantissa_bits);
  static constexpr int rotation = From::nan == format::Nan::Ieee      ? From::mantissa + 1
                                  : From::nan == format::Nan::AllOnes ? 1
                                                                      : 0;
  ByteTable low, high;
  bool complete = shift >= 0 && shift <= 8;

  constexpr Widening() {
    for (uint32_t code = 0; complete && code <= From::magnitude; ++code) {
      const uint32_t exact = encode<To>(decode<From>(code), false);
      const uint32_t correction = (exact ^ ((code << shift) + rebias)) & 0xffff;
      const uint32_t index = (code + rotation) & From::magnitude;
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
    kHasAvx2 && IsFloat<From> && From::bits == 8 &&
    (std::is_same_v<To, format::BFloat16> || std::is_same_v<To, format::Half>) &&
    kWidening<To, From>.complete;

// x86 has no shifts of bytes.
template <int Count>
TYPEDCOPY_INLINE Vector<uint8_t> shift_bytes_left(Vector<uint8_t> v) {
  return as<uint8_t>(as<uint16_t>(v) << Count) & uint8_t(0xff << Count);
}

template <int Count>
TYPEDCOPY_INLINE Vector<uint8_t> shift_bytes_right(Vector<uint8_t> v) {
  return as<uint8_t>(as<uint16_t>(v) >> Count) & uint8_t(0xff >> Count);
}

// Computes the low and the high bytes of the result apart. The batch must have been spread.
template <class To, class From, int Count>
  requires WidensByTable<To, From>
TYPEDCOPY_INLINE Batch<2 * Count> widen_float8(const Batch<Count>& x) {
  using W = Widening<To, From>;
  using Bytes = Vector<uint8_t>;
  const auto& tables = kWidening<To, From>;
  // The part of the rebias below bit 8 is added ahead of the shift, so that it carries.
  const auto magnitude = [](Bytes code) {
    return (code & uint8_t(From::magnitude)) + uint8_t((W::rebias & 0xff) >> W::shift);
  };
  const auto correction = [](const ByteTable& table, Bytes code) {
    const Bytes index = (code + uint8_t(W::rotation)) & uint8_t(From::magnitude);
    return as<uint8_t>(look_up(load(table.bytes), Register(index)));
  };
  constexpr uint32_t kNan = encode<To>(kInfinity32 | kQuiet32, false);
  const auto nan = [](Bytes code, uint8_t bits) {
    return From::nan == format::Nan::NegativeZero ? Bytes(code == 0x80) & bits : Bytes{};
  };
  const auto low = [&](Register v) {
    const Bytes code = as<uint8_t>(v);
    const Bytes linear = shift_bytes_left<W::shift>(code + uint8_t((W::rebias & 0xff) >> W::shift));
    return Register((linear ^ correction(tables.low, code)) | nan(code, uint8_t(kNan)));
  };
  const auto high = [&](Register v) {
    const Bytes code = as<uint8_t>(v);
    const Bytes linear = shift_bytes_right<8 - W::shift>(magnitude(code)) + uint8_t(W::rebias >> 8);
    return Register((linear ^ correction(tables.high, code)) | nan(code, kNan >> 8) |
                    (code & uint8_t(From::sign)));
  };
  return zip<1>(x, low, high);
}

// Rounding bfloat16 again is exact if it has two bits to spare and was itself rounded to odd.
template <class To>
concept NarrowsFromBFloat16 =
    kHasAvx2 && IsFloat<To> && To::bits == 8 && To::has_sign_bit && To::mantissa_bits <= 5;

// float32 to bfloat16, with the last bit set if anything was cut off.
template <int Count>
TYPEDCOPY_INLINE Batch<Count / 2> round_to_odd(const Batch<Count>& x) {
  return pack<4>(map<uint32_t>(x, [](Vector<uint32_t> v) {
    return (v >> 16) | as<uint32_t>(min(as<uint16_t>(v), as<uint16_t>(splat<uint32_t>(1))));
  }));
}

// What to multiply by, so many binades below the smallest normal, to bring the code to bit 8.
template <class To>
inline constexpr ByteTable kSubnormalScale = [] {
  ByteTable table;
  for (int below = 0; below <= To::mantissa_bits + 1; ++below) {
    table.set(below, 2 << To::mantissa_bits >> below);
  }
  return table;
}();

template <NarrowsFromBFloat16 To, int Count>
TYPEDCOPY_INLINE Batch<Count / 2> narrow_bfloat16(const Batch<Count>& x, bool saturate) {
  using Words = Vector<uint16_t>;
  constexpr uint16_t kMinNormal = InFloat32<To>::min_normal >> 16;
  const Words limit = as<uint16_t>(splat<uint16_t>(InFloat32<To>::limit(saturate) >> 16));
  return pack<2>(map<uint16_t>(x, [=](Words v) {
    const Words magnitude = v & 0x7fff;
    const Words clamped = min(magnitude, limit);
    // Lifts a subnormal into the lowest normal binade; a multiplication then stands in for the
    // per-lane shift that 16-bit lanes lack.
    const Words lift =
        as<uint16_t>(excess(splat<uint16_t>(kMinNormal | 0x7f), Register(clamped))) & 0x7f80;
    const Words scale =
        as<uint16_t>(look_up(load(kSubnormalScale<To>.bytes), Register((lift >> 7) | 0x1000)));
    const Words scaled = (clamped + lift - uint16_t(kMinNormal - 0x80)) * scale;
    const Words rounded = scaled + 0x7f + ((scaled >> 8) & 1);

    const Words is_nan = Words(as<int16_t>(magnitude) > 0x7f80);
    if constexpr (To::nan == format::Nan::NegativeZero) {
      const Words code = rounded >> 8;
      const Words with_sign = code | ((v >> 8) & 0x80 & Words(as<int16_t>(code) > 0));
      return To::overflow == format::Overflow::Nonfinite ? with_sign
                                                         : (with_sign & ~is_nan) | (is_nan & 0x80);
    } else {
      return (rounded | (v & 0x8000) | (is_nan >> 1)) >> 8;
    }
  }));
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// float8 * scale -> bfloat16, without arithmetic. Doubling a code's value only adds to the
// product's exponent, so the products of the lowest 16 codes give all the others.
#pragma once

#include "engine/cpu/simd/narrow_floats.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

using Floats = Vector<float>;

template <class To, class From>
concept ScalesByTable = kHasAvx2 && std::is_same_v<To, format::BFloat16> && From::bits == 8 &&
                        From::has_sign_bit && From::mantissa_bits <= 3;

// An entry is a code's product, less the code as it would lie in a bfloat16. Adding any code with
// the same mantissa then gives that one's product.
template <class From>
class ProductTable {
 public:
  // Whether every product is a normal number.
  TYPEDCOPY_INLINE static bool serves(float scale) {
    constexpr double kLeast = value_of(1), kMost = value_of(From::nonfinite - 1);
    return scale * kLeast >= 0x1p-126 && scale * kMost <= 0x1p127;
  }

  TYPEDCOPY_INLINE explicit ProductTable(Floats scale) {
    Batch<16 * 4 / kVectorBytes> entries;
    TYPEDCOPY_UNROLL for (int i = 0; i < 16 * 4 / kVectorBytes; ++i) {
      const Words product = Words(load<Floats>(kCodes.values + i * kVectorBytes / 4) * scale);
      const Words rounded = (product + 0x7fff + ((product >> 16) & 1)) >> 16;
      entries.part[i] =
          Register((rounded - load<Words>(kCodes.shifted + i * kVectorBytes / 4)) & 0xffff);
    }
    // Every slot needs all 16.
    Batch<4> repeated;
    TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) repeated.part[i] =
        entries.part[i % (16 * 4 / kVectorBytes)];
    const auto words = pack<2, 4>(repeated);
    low_ = resize<1, 2>(words).part[0];
    high_ = pack<1, 2>(each<uint16_t>(words, [](auto v) { return v >> 8; })).part[0];
  }

  // Wrong for a code that is not finite.
  TYPEDCOPY_INLINE Batch<2> operator()(const char* from) {
    const Bytes code = Bytes(spread<2>(load(from))), magnitude = code & uint8_t(From::magnitude);
    const Bytes special = From::nan == format::Nan::NegativeZero ? Bytes(code == 0x80) : magnitude;
    highest_ = highest_ > special ? highest_ : special;
    const Register index =
        Register(min(magnitude, (code & uint8_t(From::mantissa)) | uint8_t(From::mantissa + 1)));
    const Register low = look_up(low_, index), high = look_up(high_, index);
    const auto half = [&]<int Half>() __attribute__((always_inline)) {
      const auto shifted =
          as<int16_t>(zip_slots<1, Half>(Register{}, Register(code))) >> (8 - kShift);
      return Register(as<uint16_t>(zip_slots<1, Half>(low, high)) +
                      (as<uint16_t>(shifted) & uint16_t(0x8000 | From::magnitude << kShift)));
    };
    return {{half.template operator()<0>(), half.template operator()<1>()}};
  }

  TYPEDCOPY_INLINE bool met_only_finite() const {
    return !any_bit(Register(highest_ >= uint8_t(From::nonfinite)));
  }

 private:
  static constexpr int kShift = 7 - From::mantissa_bits;

  static constexpr float value_of(uint32_t code) {
    return __builtin_bit_cast(float, decode<From>(code));
  }

  static constexpr auto kCodes = [] {
    struct {
      float values[16];
      uint32_t shifted[16];
    } codes{};
    for (uint32_t code = 0; code < 16; ++code) {
      codes.values[code] = __builtin_bit_cast(float, decode<From>(code));
      codes.shifted[code] = code << kShift;
    }
    return codes;
  }();

  Register low_, high_;
  Bytes highest_{};
};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

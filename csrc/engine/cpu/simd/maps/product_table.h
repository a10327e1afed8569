// Scales float8 to bfloat16 with little arithmetic. Doubling a code's value only adds to the
// product's exponent, so eight products give all the others. Decoding blocks is 2.6 times as fast
// for it, and `dequantize` 1.5 to 3 times, the more the longer its blocks are (Zen 3).
//
// Each slot has a table of its own, so the 16 codes in each may have a scale of their own.
#pragma once

#include "engine/cpu/simd/casts/narrow_floats.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class To, class From>
concept ScalesByTable = kSet.looks_up && std::is_same_v<To, format::BFloat16> && From::bits == 8 &&
                        From::has_sign_bit && From::mantissa_bits >= 1 && From::mantissa_bits <= 3;

// An entry is a code's product, less the code as it would lie in a bfloat16. Adding any code with
// the same mantissa then gives that one's product.
template <class From>
class ProductTable {
 public:
  // All the lanes of a slot must hold the same scale.
  TYPEDCOPY_INLINE explicit ProductTable(Floats scales)
      : doubts_(Bytes(as<int32_t>(Words(scales) + (kSign32 - kLeastScale)) >
                      int32_t(kSign32 + (kMostScale - kLeastScale)))) {
    const Shorts upper =
        round_to_bfloat16_in_slots(Register(load<Floats>(kUnits.values[0]) * scales),
                                   Register(load<Floats>(kUnits.values[1]) * scales));
    const Shorts lower = Shorts(look_up(Bytes(upper), load<Bytes>(kUnits.doubled)));
    unzip_both<1>(Register(lower - load<Shorts>(kUnits.excess[0])),
                  Register(upper - load<Shorts>(kUnits.excess[1])), low_, high_);
  }

  // Takes up tables that were made earlier, for scales that they serve.
  TYPEDCOPY_INLINE ProductTable(Register low, Register high) : low_(low), high_(high), doubts_{} {}

  TYPEDCOPY_INLINE Register low() const { return low_; }
  TYPEDCOPY_INLINE Register high() const { return high_; }

  TYPEDCOPY_INLINE static bool serves(float scale) {
    return __builtin_bit_cast(uint32_t, scale) - kLeastScale <= kMostScale - kLeastScale;
  }

  TYPEDCOPY_INLINE Batch<2> operator()(Bytes code) {
    const Bytes magnitude = code & uint8_t(From::magnitude);
    if constexpr (From::nan_is_negative_zero) doubts_ |= Bytes(code == 0x80);
    if constexpr (From::nonfinite < 0x80) doubts_ |= magnitude + uint8_t(0x80 - From::nonfinite);
    const Bytes index =
        min(magnitude, (code & uint8_t(From::mantissa)) | uint8_t(From::mantissa + 1));
    const Register low = Register(look_up(Bytes(low_), index)),
                   high = Register(look_up(Bytes(high_), index));
    const auto half = [&]<int Half>() __attribute__((always_inline)) {
      const auto shifted =
          as<int16_t>(zip_slots<1, Half>(Register{}, Register(code))) >> (8 - kShift);
      return Register(Shorts(zip_slots<1, Half>(low, high)) +
                      (Shorts(shifted) & uint16_t(0x8000 | From::magnitude << kShift)));
    };
    return slots_in_turn(half.template operator()<0>(), half.template operator()<1>());
  }

  // Whether all codes so far were finite, and the scales make only normal numbers of them.
  TYPEDCOPY_INLINE bool was_right() const { return !any_high_bit(Register(doubts_)); }

 private:
  static constexpr int kShift = 7 - From::mantissa_bits;

  static constexpr double kLeast = __builtin_bit_cast(float, decode<From>(uint32_t{1})),
                          kMost = __builtin_bit_cast(float, decode<From>(From::nonfinite - 1));
  static constexpr uint32_t kLeastScale =
                                __builtin_bit_cast(uint32_t, float(0x1p-126 / min(kLeast, 1.0))),
                            kMostScale =
                                __builtin_bit_cast(uint32_t, float(0x1p127 / max(kMost, 1.0)));

  // Up to twice the least normal code, code n is n times the least. Only 8 to 15 are multiplied.
  static constexpr auto kUnits = [] {
    struct {
      float values[2][4 * kSlots];
      uint16_t doubled[8 * kSlots];  // for 0 to 7: the bytes of a product that is 2^k times theirs
      uint16_t excess[2][8 * kSlots];
    } units{};
    for (int slot = 0; slot < kSlots; ++slot) {
      for (int n = 0; n < 16; ++n) {
        int k = 0;
        while (n > 0 && n << k < 8) ++k;
        units.excess[n / 8][8 * slot + n % 8] = (k << 7) + (n << kShift);
        if (n < 8) units.doubled[8 * slot + n] = n ? ((n << k) - 8) * 0x202 + 0x100 : 0x8080;
        if (n >= 8) units.values[n / 4 - 2][4 * slot + n % 4] = n * kLeast;
      }
    }
    return units;
  }();

  Register low_, high_;
  Bytes doubts_;  // a high bit is set where a result may be wrong
};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

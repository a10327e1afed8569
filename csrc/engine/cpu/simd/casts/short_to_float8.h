// Casts half and bfloat16 to the 8-bit floats without going through float32: in 16-bit lanes at
// first, then in bytes. It is all integer arithmetic, so flushing subnormals changes nothing.
#pragma once

#include "engine/cpu/simd/casts/byte_tables.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// ByShifting and BySpans each round the magnitudes in two registers to one register of codes, in
// the order of pack_slots. The caller clamps the codes that are too large.
struct Rounded {
  Bytes codes;
  Bytes sizes;  // a code is right if its size is below the method's kBound; a NaN's never is
};

// If the biases are equal, subnormals line up too, and the code is the magnitude's high bits. If
// To's is higher by one, the same holds for twice the value.
template <class To, class From>
struct ByShifting {
  static constexpr int kShift = From::mantissa_bits - To::mantissa_bits;
  static constexpr uint16_t kBinade = From::mantissa + 1;
  static constexpr uint16_t kHalfway = 1 << (kShift - 1);
  static constexpr bool kDoubles = To::bias == From::bias + 1;
  static constexpr int kBound =
      min<int>((From::nonfinite + (kDoubles ? kBinade : 0)) >> kShift, 255);

  TYPEDCOPY_INLINE static Rounded round(Shorts a, Shorts b, TorchCastRules cast_rules) {
    const auto shifted = [=](Shorts v) __attribute__((always_inline)) {
      if constexpr (kDoubles) v += min(v, Shorts{} + kBinade);
      if constexpr (IsPowerOfTwo<To>) {  // as in nearest_power_of_two
        const int16_t last_of_lowest =
            cast_rules.lowest_to_nearest ? kHalfway * 3 / 2 - 1 : kHalfway;
        return Register(((v + kHalfway) >> kShift) & Shorts(as<int16_t>(v) > last_of_lowest));
      }
      return Register((v + uint16_t(kHalfway - 1) + ((v >> kShift) & 1)) >> kShift);
    };
    const Bytes codes = Bytes(pack_slots_saturating(shifted(a), shifted(b)));
    return {codes, codes};
  }
};

// Rounds to a To that has less range than From. Magnitudes rise by kStep for each normal code, so
// they fall into spans of 2 * kStep, each with an even code and the odd one after it. The span's
// number and one comparison of the rest (the offset in the span) then round to nearest even.
//
// Call that the steady code. It is too low among To's subnormals, but no span there has more than
// two codes either, and two tables say which they are and where they change. Beyond the subnormals
// the tables are too low in their turn, so the larger answer is always right. Span 0 holds half of
// To's least subnormal, and all that is smaller.
template <class To, class From>
struct BySpans {
  static constexpr int kShift = From::mantissa_bits - To::mantissa_bits;
  static constexpr uint16_t kStep = 1 << kShift, kSpan = 2 * kStep;
  static constexpr uint16_t kOrigin =
      ((From::bias - To::bias - To::mantissa_bits) << From::mantissa_bits) - kStep / 2;
  // The steady code of span 0 lies this far below code 0.
  static constexpr uint8_t kLead = To::mantissa_bits << To::mantissa_bits;
  static constexpr int kBound = min<int>((From::nonfinite - kOrigin) / kSpan, 128);
  static constexpr uint8_t kFlip = kSpan > 128 ? 0x80 : 0;  // for a rest to compare as signed

  struct Tables {
    ByteTable last_code, first_rest;  // of each span; and the least rest that has that code
  };
  static constexpr Tables kTables = [] {
    Tables tables;
    for (int span = 0; span < 16; ++span) {
      const auto code = [=](int rest) {
        return min<int>(cast_one<To, From>(kOrigin + span * kSpan + rest, {}), To::mantissa + 1);
      };
      int first = kSpan - 1;
      for (int by = kStep; by > 0; by /= 2) {
        if (code(first - by) == code(first)) first -= by;
      }
      tables.last_code.set(span, code(first));
      tables.first_rest.set(span, first ^ kFlip);
    }
    return tables;
  }();

  TYPEDCOPY_INLINE static Rounded round(Shorts a, Shorts b, TorchCastRules) {
    a = subtract_saturating(a, Shorts{} + kOrigin);
    b = subtract_saturating(b, Shorts{} + kOrigin);
    Register quotient, remainder;
    if constexpr (kSpan == 256) {
      unzip_both<1>(Register(a), Register(b), remainder, quotient);
    } else {
      quotient = pack_slots_saturating(Register(a / kSpan), Register(b / kSpan));
      remainder = pack_slots<2>(Register(a % kSpan), Register(b % kSpan));
    }
    const Bytes span = Bytes(quotient);
    const auto rest = as<int8_t>(Bytes(remainder) ^ kFlip);
    const Bytes steady =
        add_if_greater<1>(span + span, rest, as<int8_t>(splat<uint8_t>(kStep ^ kFlip)));
    const Bytes subnormal =
        kTables.last_code[add_if_greater<-1>(span, as<int8_t>(kTables.first_rest[span]), rest)];
    return {max(subtract_saturating(steady, Bytes{} + kLead), subnormal), span};
  }
};

template <class To, class From>
concept Shifts = To::bias == From::bias || (To::bias == From::bias + 1 && !IsPowerOfTwo<To>);

// The spans of the subnormals must fit a table and be normal in From. A rest must fit a byte.
template <class To, class From>
concept HasSpans =
    kSet.looks_up && To::mantissa_bits >= 1 && To::mantissa_bits <= 3 &&
    (From::bias - To::bias > To::mantissa_bits) && (From::mantissa_bits - To::mantissa_bits < 8);

template <class To, class From>
concept NarrowsDirectly =
    (std::is_same_v<From, format::Half> || std::is_same_v<From, format::BFloat16>) && IsFloat<To> &&
    To::bytes == 1 && To::mantissa_bits < From::mantissa_bits &&
    (Shifts<To, From> || HasSpans<To, From>);

// Returns false, and leaves y meaningless, if the batch has a NaN or a value far beyond To's range.
template <class To, class From, int Count>
  requires NarrowsDirectly<To, From>
TYPEDCOPY_INLINE bool narrow_directly(Batch<Count / 2>& y, const Batch<Count>& x,
                                      TorchCastRules cast_rules) {
  using Way = std::conditional_t<Shifts<To, From>, ByShifting<To, From>, BySpans<To, From>>;
  const Bytes limit = Bytes{} + uint8_t(InFloat32<To>::limit_code(cast_rules));
  Bytes largest{};
  TYPEDCOPY_UNROLL for (int i = 0; i < Count / 2; ++i) {
    const Register a = x.part[2 * i], b = x.part[2 * i + 1];
    const auto [codes, sizes] = Way::round(Shorts(a) & 0x7fff, Shorts(b) & 0x7fff, cast_rules);
    largest = i == 0 ? sizes : max(largest, sizes);
    y.part[i] = collect<2>(Register(with_sign<To>(min(codes, limit), Bytes(sign_slots(a, b)))));
  }
  // Move the bound to 128, so that a byte's high bit tells whether it has reached the bound.
  if constexpr (Way::kBound < 128)
    largest = add_saturating(largest, Bytes{} + uint8_t(128 - Way::kBound));
  if constexpr (Way::kBound > 128)
    largest = subtract_saturating(largest, Bytes{} + uint8_t(Way::kBound - 128));
  return !any_high_bit(Register(largest));
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

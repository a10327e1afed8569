// float32 to and from the narrow floats. The bits are those of scalar/narrow_float.h, which also
// serves every case that has no shorter way here.
#pragma once

#include "engine/cpu/float_mode.h"
#include "engine/cpu/simd/casts/byte_tables.h"
#include "engine/cpu/simd/casts/integers.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// A float of one byte with less range than a half.
template <class F>
concept FitsHalf = kSet.converts_halves && F::bytes == 1 && F::exponent_bits <= 4;

// Moves each code's fields into those of a half, whose value is then only a power of two off.
template <FitsHalf From>
TYPEDCOPY_INLINE Shorts as_half(Shorts code) {
  using format::Half, format::Nan;
  constexpr uint16_t kInfinity = Half::nonfinite, kNan = kInfinity | (Half::mantissa + 1) / 2;
  const Shorts magnitude = code & uint16_t{From::magnitude};
  Shorts half = magnitude << (Half::mantissa_bits - From::mantissa_bits);
  const auto is_finite = as<int16_t>(magnitude) < int16_t{From::nonfinite};
  if constexpr (From::nan == Nan::Ieee) half = is_finite ? half : half | kInfinity;
  if constexpr (From::nan == Nan::AllOnes) half = is_finite ? half : half | kNan;
  if constexpr (From::nan == Nan::P3109) half = is_finite ? half : kInfinity;
  if constexpr (From::nan_is_negative_zero)
    half = (code & uint16_t{kAllBits<From>}) == uint16_t{From::sign} ? kNan : half;
  return half | (code & uint16_t{From::sign}) << (16 - From::bits);
}

template <IsNarrow From, int Count>
TYPEDCOPY_INLINE auto narrow_to_float32(const Batch<Count>& x) {
  const auto from_bfloat16 = [](const auto& spread_out) {
    return zip<2>(spread_out, [](Register) { return Register{}; }, [](Register v) { return v; });
  };
  if constexpr (std::is_same_v<From, format::BFloat16>) {
    return from_bfloat16(spread<2>(x));
  } else if constexpr (WidensByTable<format::BFloat16, From>) {
    return from_bfloat16(widen_float8<format::BFloat16, From>(spread<4>(x)));
  } else if constexpr (kSet.converts_halves && std::is_same_v<From, format::Half>) {
    return split(
        x, [](Register v) { return halves_to_floats<0>(v); },
        [](Register v) { return halves_to_floats<1>(v); });
  } else if constexpr (FitsHalf<From>) {
    constexpr float kFactor =
        __builtin_bit_cast(float, uint32_t(127 + format::Half::bias - From::bias) << 23);
    const auto halves = each<uint16_t>(resize<2, 1>(x), [](Shorts v) { return as_half<From>(v); });
    return each<float>(narrow_to_float32<format::Half>(halves),
                       [](Floats v) { return v * kFactor; });
  } else {
    return each<uint32_t>(resize<4, From::bytes>(x), [](Words v) { return decode<From>(v); });
  }
}

// This works on bits, as the lowest power of two is a subnormal float32, which may be flushed.
template <IsNarrow From, int Count>
TYPEDCOPY_INLINE auto power_of_two_to_double(const Batch<Count>& x) {
  using format::Float64;
  return each<uint64_t>(resize<8, 1>(x), [](Vector<uint64_t> code) {
    constexpr uint64_t kNan = Float64::nonfinite | (Float64::mantissa + 1) / 2;
    const auto bits = (code + (Float64::bias - From::bias)) << Float64::mantissa_bits;
    return code == From::nonfinite ? kNan : bits;
  });
}

// Narrows doubles to floats that then round to To exactly as the doubles themselves would.
template <IsNarrow To, int Count>
TYPEDCOPY_INLINE auto doubles_to_odd_floats(const Batch<Count>& x) {
  auto y = doubles_to_floats(each<uint64_t>(x, [](auto v) { return round_to_odd<To>(v); }));
  if (To::exponent_bits == 8 && flushes_subnormals()) [[unlikely]] {
    // torch keeps a double that rounds up to the least normal float.
    const auto nearest = doubles_to_floats(x);
    TYPEDCOPY_UNROLL for (int i = 0; i < Count / 2; ++i) {
      y.part[i] |= nearest.part[i] & Register(as<float>(y.part[i]) == 0);
    }
  }
  return y;
}

// The fast paths below must not be given NaN. `Origin`, the scalar format that the floats came
// from, may rule out more cases: a sign, a fraction or a subnormal.

template <class Origin>
TYPEDCOPY_INLINE Words magnitude_of(Words v) {
  return IsSigned<Origin> ? v & ~kSign32 : v;
}

// Once the floats' high and low 16 bits are separated, half as many registers need rounding.
TYPEDCOPY_INLINE Shorts round_to_bfloat16_in_slots(Register a, Register b) {
  Register lost, kept;
  unzip_both<2>(a, b, lost, kept);
  return Shorts(kept) + (subtract_saturating(Shorts(lost), ~Shorts(kept) & 1) >> 15);
}

template <class Origin, int Count>
TYPEDCOPY_INLINE auto round_to_bfloat16(const Batch<Count>& x) {
  return collect<2>(merge(x, [](Register a, Register b) {
    // A value that came from 8 bits is exact in bfloat16, and needs no rounding.
    return Origin::bits == 8 ? unzip_slots<2, 1>(a, b) : Register(round_to_bfloat16_in_slots(a, b));
  }));
}

template <class To, class Origin, int Count>
TYPEDCOPY_INLINE auto round_to_power_of_two(const Batch<Count>& x, TorchCastRules cast_rules) {
  // Without NaN, even the largest magnitude rounds to an exponent that fits a byte.
  const auto codes = pack<1, 4>(each<uint32_t>(x, [=](Words v) {
    const Words magnitude = magnitude_of<Origin>(v);
    return IsInteger<Origin> || std::is_same_v<Origin, format::Half>
               ? (magnitude + kQuiet32) >> 23
               : nearest_power_of_two(magnitude, cast_rules);
  }));
  const Bytes limit = Bytes(splat<uint8_t>(InFloat32<To>::limit_code(cast_rules)));
  return each<uint8_t>(codes, [=](Bytes v) { return min(v, limit); });
}

template <class To>
concept RoundsByMultiplyAdd =
    kSet.multiplies_and_adds && IsFloat<To> && To::bytes == 1 && To::mantissa_bits > 0;

// As in `encode`, adding a magic number leaves the rounded significand in the low half of the sum
// and the binade in its high half, and the two add up to the code. The multiplier that makes the
// magic number also starts the low half at minus the lowest binade.
template <class To, class Origin, int Count>
TYPEDCOPY_INLINE auto round_to_float8(const Batch<Count>& x, TorchCastRules cast_rules) {
  using In = InFloat32<To>;
  constexpr int kSpare = 7 - To::mantissa_bits;
  constexpr uint32_t kLowest = (In::min_normal + (In::shift << 23)) >> 16;
  constexpr uint32_t kMultiplier = ((127 + In::shift) << 23) + 0x10000 - (kLowest >> kSpare);
  const auto sums = each<uint32_t>(x, [](Words v) {
    const Words magnitude = magnitude_of<Origin>(v);
    const Words normal =
        IsInteger<Origin> && To::bias >= 1 ? magnitude : lanes::at_least(magnitude, In::min_normal);
    const Words binade = normal & kInfinity32;
    return multiply_add(Floats(binade), Floats(splat(kMultiplier)), Floats(magnitude));
  });
  auto codes =
      merge(merge(sums, [](Register a, Register b) { return sum_halves_in_slots<kSpare>(a, b); }),
            [](Register a, Register b) { return pack_slots_saturating(a, b); });

  const uint8_t limit = In::limit_code(cast_rules);
  const auto signs = signs_of<4>(x);
  TYPEDCOPY_UNROLL for (int i = 0; i < Count / 4; ++i) {
    const Bytes code = min(Bytes(codes.part[i]), Bytes(splat(limit)));
    codes.part[i] = Register(IsSigned<Origin> ? with_sign<To>(code, Bytes(signs.part[i])) : code);
  }
  return collect<4>(codes);
}

template <IsNarrow To, class Origin, int Count>
TYPEDCOPY_INLINE auto float32_to_narrow(const Batch<Count>& x, TorchCastRules cast_rules) {
  if constexpr (kSet.converts_halves && std::is_same_v<To, format::Half>) {
    return merge(x, [](Register a, Register b) { return floats_to_halves(a, b); });
  } else {
    if (IsInteger<Origin> || !any_nan(x.part)) [[likely]] {
      if constexpr (std::is_same_v<To, format::BFloat16>) {
        return round_to_bfloat16<Origin>(x);
      } else if constexpr (IsPowerOfTwo<To>) {
        return round_to_power_of_two<To, Origin>(x, cast_rules);
      } else if constexpr (RoundsByMultiplyAdd<To>) {
        return round_to_float8<To, Origin>(x, cast_rules);
      }
    }
    return pack<To::bytes, 4>(
        each<uint32_t>(x, [=](Words v) { return encode_any<To>(v, cast_rules); }));
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

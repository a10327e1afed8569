// float32 to and from the narrow floats. The bits are those of formats/narrow_float.h, which also
// serves every case that has no shorter way here.
#pragma once

#include "engine/cpu/float_mode.h"
#include "engine/cpu/simd/byte_tables.h"
#include "engine/cpu/simd/integers.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

using Words = Vector<uint32_t>;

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
    return each<uint32_t>(resize<4, From::bytes>(x), [](Words v) { return decode<From>(v); });
  }
}

// In bits, since the lowest power of two is a subnormal float32, which the processor may flush.
template <IsNarrow From, int Count>
TYPEDCOPY_INLINE auto power_of_two_to_double(const Batch<Count>& x) {
  using format::Float64;
  return each<uint64_t>(resize<8, 1>(x), [](Vector<uint64_t> code) {
    constexpr uint64_t kNan = Float64::nonfinite | (Float64::mantissa + 1) / 2;
    const auto bits = (code + (Float64::bias - From::bias)) << Float64::mantissa_bits;
    return code == From::nonfinite ? kNan : bits;
  });
}

// Floats that round to To as the doubles would.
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

// The short ways below take no NaN. `Origin`, the format that the floats came from, may rule out
// more: a sign, a fraction.

template <class Origin>
TYPEDCOPY_INLINE Words magnitude_of(Words v) {
  return IsSigned<Origin> ? v & ~kSign32 : v;
}

template <class Origin, int Count>
TYPEDCOPY_INLINE auto round_to_bfloat16(const Batch<Count>& x) {
  return pack<2, 4>(each<uint32_t>(x, [](Words v) {
    return (Origin::bits == 8 ? v : v + 0x7fff + ((v >> 16) & 1)) >> 16;  // 8 bits fit as they are
  }));
}

template <class To, class Origin, int Count>
TYPEDCOPY_INLINE auto round_to_power_of_two(const Batch<Count>& x, Habits habits) {
  const auto codes = pack<1, 4>(each<uint32_t>(x, [=](Words v) {
    const Words magnitude = magnitude_of<Origin>(v);
    return IsInteger<Origin> ? (magnitude + kQuiet32) >> 23
                             : nearest_power_of_two(magnitude, habits);
  }));
  const Bytes limit = Bytes(splat<uint8_t>(InFloat32<To>::limit(habits) >> 23));
  return each<uint8_t>(codes, [=](Bytes v) { return min(v, limit); });
}

// As in `encode`, a sum leaves the rounded significand in its low half and the binade in its high
// half. One instruction then weighs the two into the code. The multiplier that makes the magic
// number also starts the low half at minus the lowest binade.
template <class To, class Origin, int Count>
TYPEDCOPY_INLINE auto round_to_float8(const Batch<Count>& x, Habits habits) {
  using In = InFloat32<To>;
  constexpr int kSpare = 7 - To::mantissa_bits;
  constexpr uint32_t kLowest = (In::min_normal + (In::shift << 23)) >> 16;
  constexpr uint32_t kMultiplier = ((127 + In::shift) << 23) + 0x10000 - (kLowest >> kSpare);
  const auto weighed = each<uint32_t>(x, [](Words v) {
    const Words magnitude = magnitude_of<Origin>(v);
    const Words normal = IsInteger<Origin> ? magnitude : lanes::at_least(magnitude, In::min_normal);
    const Words binade = normal & kInfinity32;
    const Register sum = multiply_add(Register(binade), splat(kMultiplier), Register(magnitude));
    return weigh_halves(sum, splat<uint32_t>(0x10000 | 1 << kSpare));
  });
  const auto pack_words = [](Register a, Register b) {
    return Register(as<uint16_t>(pack_slots<4>(a, b)) >> kSpare);
  };
  auto codes =
      merge(merge(weighed, pack_words), [](Register a, Register b) { return pack_slots<2>(a, b); });

  const uint8_t limit = (In::limit(habits) - In::rebias) >> In::shift;
  const auto signs = squeeze<4>(x);
  TYPEDCOPY_UNROLL for (int i = 0; i < Count / 4; ++i) {
    const Bytes code = min(Bytes(codes.part[i]), Bytes(splat(limit)));
    Bytes sign = IsSigned<Origin> && IsSigned<To> ? Bytes(signs.part[i]) & 0x80 : Bytes{};
    if (To::nan == format::Nan::NegativeZero && IsFloat<Origin>) sign &= ~Bytes(code == 0);
    codes.part[i] = Register(code | sign);
  }
  return collect<4>(codes);
}

template <int Count>
TYPEDCOPY_INLINE bool any_nan(const Batch<Count>& x) {
  bool found = false;
  TYPEDCOPY_UNROLL for (int i = 0; i < Count; i += 2) found |= any_nan(x.part[i], x.part[i + 1]);
  return found;
}

template <IsNarrow To, class Origin, int Count>
TYPEDCOPY_INLINE auto float32_to_narrow(const Batch<Count>& x, Habits habits) {
  if constexpr (kHasAvx2 && std::is_same_v<To, format::Half>) {
    return merge(x, [](Register a, Register b) { return floats_to_halves(a, b); });
  } else {
    if (IsInteger<Origin> || !any_nan(x)) [[likely]] {
      if constexpr (std::is_same_v<To, format::BFloat16>) {
        return round_to_bfloat16<Origin>(x);
      } else if constexpr (kHasAvx2 && To::mantissa_bits == 0) {
        return round_to_power_of_two<To, Origin>(x, habits);
      } else if constexpr (kHasAvx2 && To::bits == 8) {
        return round_to_float8<To, Origin>(x, habits);
      }
    }
    return pack<To::bytes, 4>(each<uint32_t>(x, [=](Words v) { return encode<To>(v, habits); }));
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

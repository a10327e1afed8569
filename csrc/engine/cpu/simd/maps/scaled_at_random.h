// The fused casts of scaled.h, with stochastic rounding.
#pragma once

#include "engine/cpu/simd/casts/random_rounding.h"
#include "engine/cpu/simd/maps/scaled.h"
#include "engine/cpu/simd/vector/prefetch.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// Rounds and clamps a batch that has a NaN.
[[gnu::noinline, gnu::cold]] inline void settle_each(float (&values)[kScaledBatch],
                                                     const Noise* noise, const fused::Rule& rule) {
  for (int i = 0; i < kScaledBatch; ++i)
    values[i] = fused::settle<fused::Round::AtRandom>(values[i], rule, noise[i]);
}

// Rounds a batch without NaN to To, within the bounds of a rule.
template <class To>
class RandomRounder {
 public:
  TYPEDCOPY_INLINE RandomRounder(const fused::Rule& rule, TorchCastRules cast_rules)
      : bounds_(rule) {
    if constexpr (RoundsInFixedPoint<To>) {
      limit_ =
          min(InFloat32<To>::limit(cast_rules), __builtin_bit_cast(uint32_t, float(rule.high)));
    }
  }

  TYPEDCOPY_INLINE auto operator()(const Batch<4>& x, const Batch<4>& noise) const {
    if constexpr (IsInteger<To>) {
      return resize<1, 4>(with_noise(
          x, noise, [&](Floats v, Words n) { return integer_at_random(bounds_(v), n); }));
    } else if constexpr (std::is_same_v<To, format::BFloat16>) {
      return pack<2, 4>(
          with_noise(x, noise, [&](Floats v, Words n) { return (Words(bounds_(v)) + n) >> 16; }));
    } else if constexpr (To::bytes == 2) {
      return pack<2, 4>(with_noise(x, noise, [&](Floats v, Words n) {
        return magnitude_code_at_random<To>(v, n, limit_) | (Words(v) >> 16 & To::sign);
      }));
    } else {
      const auto codes = pack_in_slots<1, 4>(with_noise(
          x, noise, [&](Floats v, Words n) { return magnitude_code_at_random<To>(v, n, limit_); }));
      return collect<4>(
          Batch<1>{Register(with_sign<To>(Bytes(codes.part[0]), Bytes(signs_of<4>(x).part[0])))});
    }
  }

 private:
  Bounds bounds_;
  uint32_t limit_ = 0;
};

// Computes fused::Divide<float, Round::AtRandom>, or else fused::Scale.
template <class To, class From, bool Divides>
[[gnu::flatten]] void batches_at_random(const Strip& strip, const Batches& shared) {
  const Batches batches = shared;
  const auto rule = strip.parameters->get<fused::Rule>();
  const RandomRounder<To> round(rule, strip.cast_rules);
  for (int64_t row = 0; row < batches.rows; ++row) {
    Floats scale[kPieces], bias[kPieces];
    TYPEDCOPY_UNROLL for (int piece = 0; piece < kPieces; ++piece) {
      scale[piece] = batches.scale.of(row, piece);
      if (Divides) scale[piece] = divisor(scale[piece]);
      bias[piece] = batches.bias.of(row, piece);
    }
    const Noise* next = batches.noise + row * batches.noise_pitch;
    for_each_batch<To, From>(batches, row, [&](const char* from) {
      const Noise* const noise = std::exchange(next, next + kScaledBatch);
      prefetch_ahead(from, kScaledBatch * From::bytes);
      const auto y = each_piece(load_floats<From>(from), [&](Floats x, int i) {
        return Divides ? x / scale[i] : x * scale[i] + bias[i];
      });
      if (!any_nan(y.part)) [[likely]]
        return round(y, load_noise(noise));
      float values[kScaledBatch];
      store_batch(reinterpret_cast<char*>(values), y);
      settle_each(values, noise, rule);
      return load_and_cast<To, format::Float32, kScaledBatch>(reinterpret_cast<char*>(values),
                                                              strip.cast_rules);
    });
  }
}

template <class To, class From, bool Divides>
void strip_at_random(const Strip& strip) {
  Batcher{batches_at_random<To, From, Divides>,
          strip,
          To::bytes,
          From::bytes,
          /*has_bias=*/!Divides,
          /*has_noise=*/true}
      .run();
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

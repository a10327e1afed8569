// Stochastic rounding in registers. The results are those of fused::rounded, and of a cast after
// it.
#pragma once

#include "engine/cpu/simd/casts/batch_cast.h"
#include "scalar/noise.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

inline constexpr int kNoisePerRegister = kVectorBytes / sizeof(Noise);

// Writes the noise of `count` adjacent positions.
[[gnu::noinline]] inline void make_noise(uint64_t seed, uint64_t first, int64_t count, Noise* to) {
  constexpr uint64_t kEra = uint64_t{1} << 33;  // the positions whose pairs have one high half
  for (const uint64_t end = first + count; first < end;) {
    const uint64_t registers = min(end - first, kEra - first % kEra) / kNoisePerRegister;
    if (first % 2 || registers == 0) {
      *to++ = noise_at(seed, first++);
      continue;
    }
    Words pairs =
        Words(portable::lanes_of<uint32_t>([](int i) { return i; })) + uint32_t(first / 2);
    const uint32_t high = first / kEra;
    uint64_t i = 0;
    for (; i + 4 <= registers; i += 4, pairs += 4 * kNoisePerRegister / 2) {
      Batch<4> noise;  // one hash is a long chain, so four go side by side
      TYPEDCOPY_UNROLL for (int k = 0; k < 4; ++k) noise.part[k] =
          Register(noise_of_pair(seed, pairs + k * kNoisePerRegister / 2, high));
      store_batch(reinterpret_cast<char*>(to + i * kNoisePerRegister), noise);
    }
    for (; i < registers; ++i, pairs += kNoisePerRegister / 2)
      store(to + i * kNoisePerRegister, noise_of_pair(seed, pairs, high));
    first += registers * kNoisePerRegister;
    to += registers * kNoisePerRegister;
  }
}

// Writes the noise of the positions `first + offsets[i]`.
inline void make_listed_noise(uint64_t seed, uint64_t first, const int64_t* offsets, int64_t count,
                              Noise* to) {
  int64_t at = 0;
  for (; at + kNoisePerRegister <= count; at += kNoisePerRegister) {
    const auto positions =
        each<uint64_t>(load_batch<4>(reinterpret_cast<const char*>(offsets + at)),
                       [=](auto v) { return v + first; });
    const auto low = resize<4, 8>(positions),
               high = resize<4, 8>(each<uint64_t>(positions, [](auto v) { return v >> 32; }));
    Batch<2> halves;
    TYPEDCOPY_UNROLL for (int i = 0; i < 2; ++i) {
      const Words a = Words(low.part[i]), b = Words(high.part[i]);
      const Words both = noise_of_pair(seed, a >> 1 | b << 31, b >> 1);
      halves.part[i] = Register(a & 1 ? both >> 16 : both & 0xffff);
    }
    store(to + at, pack<2, 4>(halves).part[0]);
  }
  for (; at < count; ++at) to[at] = noise_at(seed, first + offsets[at]);
}

// The noise of a batch of floats, in lanes of 32 bits.
TYPEDCOPY_INLINE Batch<4> load_noise(const Noise* from) {
  return load_and_cast<format::Signed<32>, format::Unsigned<16>, kVectorBytes>(
      reinterpret_cast<const char*>(from), {});
}

// Applies f(floats, noise) to each register.
template <class F>
TYPEDCOPY_INLINE Batch<4> with_noise(Batch<4> x, const Batch<4>& noise, F f) {
  TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) x.part[i] =
      Register(f(Floats(x.part[i]), Words(noise.part[i])));
  return x;
}

// The functions below count in 65536ths of a step, add the noise, and drop the fraction. None of
// them may be given a NaN.

// x must be below 2^15 in magnitude. The result is an int32.
TYPEDCOPY_INLINE Words integer_at_random(Floats x, Words noise) {
  const auto fixed = as<int32_t>(truncate_floats(Register(x * 0x1p16f)));
  const Words if_negative = Words(fixed >> 31) >> 16;  // the sum is floored, so this mirrors it
  return Words((fixed + as<int32_t>(noise ^ if_negative)) >> 16);
}

// Whether the factors of magnitude_code_at_random are normal floats.
template <class To>
concept RoundsInFixedPoint = IsNarrow<To> && To::mantissa_bits > 0 && To::exponent_bits <= 5 &&
                             To::bias > -64 && To::bias < 64;

// The code of a magnitude, without its sign. `limit` is the bits of the greatest magnitude.
template <RoundsInFixedPoint To>
TYPEDCOPY_INLINE Words magnitude_code_at_random(Floats x, Words noise, uint32_t limit) {
  constexpr uint32_t kLeastNormal = InFloat32<To>::min_normal;
  constexpr uint32_t kReciprocal = uint32_t{2 * 127 + 16 + To::mantissa_bits} << 23;
  constexpr int kDown = 7 - To::mantissa_bits;
  const Words magnitude = lanes::at_most(Words(x) & ~kSign32, limit);
  const Words binade = lanes::at_least(magnitude & kInfinity32, kLeastNormal);
  const Floats steps = Floats(magnitude) * Floats(kReciprocal - binade);
  // The steps include the leading bit, so the least binade adds nothing to the code.
  Words below = binade - kLeastNormal;
  if constexpr (kDown >= 0)
    below >>= kDown;
  else
    below <<= -kDown;
  return (Words(truncate_floats(Register(steps))) + noise + below) >> 16;
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

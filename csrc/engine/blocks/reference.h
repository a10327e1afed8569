// The reference loops, which define every block format: one block at a time, element by element.
// The tuned kernels are tested against them, and leave rare blocks to them. A library of formats
// has only one instruction set, so these need no namespace for each.
#pragma once

#include <cstring>

#include "engine/blocks/codec.h"

namespace typedcopy::blocks {

// `From` is the scalar format of the run's values.
template <class B, class From>
[[gnu::noinline]] void encode_block(const Run& run, int64_t block) {
  using Element = typename B::Element;
  const int64_t first = block * run.length, end = first + run.length;
  const auto value = [&](int64_t i) { return run.value_at<From>(i); };
  Extremes<uint32_t> extremes{};
#pragma GCC unroll 1
  for (int64_t i = first; i < end; ++i) include<B>(extremes, bits_of(value(i)));
  const Scaling scaling = run.scale<B, From>(block, extremes);
  if (scaling.has_nan_scale) {
    std::memset(run.codes + first / kPerByte<B>, kZeroCodes<B>, run.length / kPerByte<B>);
    return;
  }

  const Interval allowed =
      scaling.bound < INFINITY ? allowed_values<B>(scaling) : Interval{-INFINITY, INFINITY};
  const bool multiplies =
      run.is_random && kMultipliesAtRandom<B> && !needs_division(extremes.amax(), scaling.by);
  for (int64_t at = first; at < end; at += kPerByte<B>) {
    uint32_t byte = 0;
    for (int i = 0; i < kPerByte<B>; ++i) {
      float x = value(at + i);
      x = multiplies ? scaled_by_product<B>(x, 1 / scaling.by, scaling.zero_point)
                     : scaled<B>(x, scaling.by, scaling.zero_point);
      x = fused::clamp(x, allowed.low, allowed.high);
      const uint32_t code =
          run.is_random ? code_at_random<Element>(x, noise_at(run.seed, run.position + at + i))
                        : code_of<Element>(x);
      byte |= code << shift_of<B>(i);
    }
    run.codes[at / kPerByte<B>] = byte;
  }
}

// The run's values are float32.
template <class B>
void decode_block(const Run& run, int64_t block) {
  using Element = typename B::Element;
  Restoring restoring[1];
  run.restore<B>({uint32_t(block)}, restoring);
  for (int64_t at = block * run.length, end = at + run.length; at < end; ++at) {
    const uint32_t code = uint8_t(run.codes[at / kPerByte<B>]) >> shift_of<B>(at % kPerByte<B>);
    const float value = restored<B>(value_of<Element>(code & kAllBits<Element>), restoring->factor,
                                    restoring->zero_point);
    std::memcpy(run.values + at * sizeof value, &value, sizeof value);
  }
}

}  // namespace typedcopy::blocks

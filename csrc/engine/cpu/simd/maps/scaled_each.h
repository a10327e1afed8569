// The fused casts of scaled.h for a scale that changes along the rows. It comes as one float for
// each element, and so does a bias.
#pragma once

#include "engine/cpu/simd/maps/map.h"
#include "engine/cpu/simd/maps/scaled.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// Stores compute(floats, index of the first) for each register of src.
template <class To, class From, class Compute>
TYPEDCOPY_INLINE void each_register(const Strip& strip, int64_t count, Storage<To>* dst,
                                    const Storage<From>* src, Compute compute) {
  const TorchCastRules cast_rules = strip.cast_rules;
  for (int64_t at = 0; at < count; at += kScaledBatch) {
    Batch<4> x = load_floats<From>(reinterpret_cast<const char*>(src + at));
    TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) x.part[i] =
        Register(compute(Floats(x.part[i]), at + i * kScaledBatch / 4));
    store_batch(reinterpret_cast<char*>(dst + at), cast<To, format::Float32>(x, cast_rules));
  }
}

template <class To, class From, bool Clamps>
[[gnu::noinline, gnu::flatten]] void scale_each(const Strip& strip, int64_t count, Storage<To>* dst,
                                                const Storage<From>* src, const float* scale,
                                                const float* bias) {
  const Bounds bounds(strip.parameters->get<fused::Rule>());
  each_register<To, From>(strip, count, dst, src, [&](Floats x, int64_t at) {
    x = x * load<Floats>(scale + at) + load<Floats>(bias + at);
    return Clamps ? bounds(x) : x;
  });
}

template <class To, class From>
[[gnu::noinline, gnu::flatten]] void divide_each(const Strip& strip, int64_t count,
                                                 Storage<To>* dst, const Storage<From>* src,
                                                 const float* scale) {
  const Bounds bounds(strip.parameters->get<fused::Rule>());
  each_register<To, From>(strip, count, dst, src, [&](Floats x, int64_t at) {
    return settled<To>(x / divisor(load<Floats>(scale + at)), bounds);
  });
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// The loop around a function of floats, for operands that all have one 16-bit scalar format. The
// casts are part of the loop, so memory stays busy while it computes.
#pragma once

#include "engine/cpu/simd/casts/batch_cast.h"
#include "engine/cpu/simd/maps/map.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

struct FloatBatch {
  float at[kMapBatch];
};

template <class F>
TYPEDCOPY_INLINE FloatBatch widen_batch(const void* from) {
  FloatBatch x;
  store_batch(reinterpret_cast<char*>(x.at),
              load_and_cast<format::Float32, F, kMapBatch>(static_cast<const char*>(from), {}));
  return x;
}

template <class Function, class F, class... In>
[[gnu::noinline, gnu::flatten]] void map_narrow_batches(const Strip& strip, int64_t count,
                                                        uint16_t* out, const In*... in) {
  const auto function = strip.parameters->get<Function>();
  const TorchCastRules cast_rules = strip.cast_rules;
  for (int64_t at = 0; at < count; at += kMapBatch) {
    FloatBatch y;
    [&](const auto&... x) {
      for (int i = 0; i < kMapBatch; ++i) y.at[i] = function(x.at[i]...);
    }(widen_batch<F>(in + at)...);
    store_batch(reinterpret_cast<char*>(out + at), load_and_cast<F, format::Float32, kMapBatch>(
                                                       reinterpret_cast<char*>(y.at), cast_rules));
  }
}

template <class>
using Code16 = uint16_t;

template <class Function, class F>
void map_narrow_strip(const Strip& strip) {
  [&]<class... In>(List<In...>) {
    map_rows<&map_narrow_batches<Function, F, Code16<In>...>>(strip);
  }(typename Signature<Function>::Inputs{});
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// The loop around a function of one element. The compiler vectorises it.
#pragma once

#include <utility>

#include "engine/cpu/strip.h"

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"  // not every function can be vectorised
#define TYPEDCOPY_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TYPEDCOPY_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace typedcopy::cpu::TYPEDCOPY_ISA {

inline constexpr int kMapBatch = 32;

template <class Function, class Out, class... In>
[[gnu::noinline, gnu::flatten]] void map_batches(const Strip& strip, int64_t count, Out* out,
                                                 const In*... in) {
  const auto function = strip.parameters->get<Function>();
  for (int64_t at = 0; at < count; at += kMapBatch) {
    TYPEDCOPY_INDEPENDENT for (int i = 0; i < kMapBatch; ++i) out[at + i] = function(in[at + i]...);
  }
}

// The end of a row, filled up with a value that the function is known to accept.
template <class T>
struct Padded {
  T values[kMapBatch];

  Padded(const T* from, int count) {
    for (int i = 0; i < kMapBatch; ++i) values[i] = from[0];
    __builtin_memcpy(values, from, count * sizeof(T));
  }
};

// The end of a row runs the same instructions as the rest, so it gets the same bits.
template <auto batches, class Out, class... In>
void map_rows(const Strip& strip) {
  const int rest = strip.cols % kMapBatch;
  const int64_t whole = strip.cols - rest;
  for (int64_t r = 0; r < strip.rows; ++r) {
    const auto row = [&](int k) {
      return strip.operands[k].data + r * strip.operands[k].stride.row;
    };
    Out* const out = reinterpret_cast<Out*>(row(0));
    [&]<size_t... K>(std::index_sequence<K...>) {
      batches(strip, whole, out, reinterpret_cast<const In*>(row(K + 1))...);
      if (rest == 0) return;
      Out last[kMapBatch];
      batches(strip, kMapBatch, last,
              Padded<In>(reinterpret_cast<const In*>(row(K + 1)) + whole, rest).values...);
      __builtin_memcpy(out + whole, last, rest * sizeof(Out));
    }(std::index_sequence_for<In...>{});
  }
}

template <class Function>
void map_strip(const Strip& strip) {
  using Out = typename Signature<Function>::Result;
  [&]<class... In>(List<In...>) {
    map_rows<&map_batches<Function, Out, In...>, Out, In...>(strip);
  }(typename Signature<Function>::Inputs{});
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// The loop around a function of one element. The compiler vectorises it.
#pragma once

#include <utility>

#include "cpu/strip.h"

#ifdef __clang__
#define TYPEDCOPY_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TYPEDCOPY_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace typedcopy::cpu::TYPEDCOPY_ISA {

inline constexpr int kMapBatch = 32;

template <class Function, class Out, class... In>
[[gnu::noinline, gnu::flatten]] void map_batches(const Parameters& parameters, int64_t count,
                                                 Out* out, const In*... in) {
  const auto function = parameters.get<Function>();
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
template <class Function, class... In, int... K>
void map_rows(const Strip& strip, List<In...>, std::integer_sequence<int, K...>) {
  using Out = typename Signature<Function>::Result;
  const int rest = strip.cols % kMapBatch;
  const int64_t whole = strip.cols - rest;
  for (int64_t r = 0; r < strip.rows; ++r) {
    const auto row = [&](int k) {
      return strip.operands[k].data + r * strip.operands[k].stride.row;
    };
    Out* const out = reinterpret_cast<Out*>(row(0));
    map_batches<Function>(*strip.parameters, whole, out,
                          reinterpret_cast<const In*>(row(K + 1))...);
    if (rest == 0) continue;
    Out last[kMapBatch];
    map_batches<Function>(
        *strip.parameters, kMapBatch, last,
        Padded<In>(reinterpret_cast<const In*>(row(K + 1)) + whole, rest).values...);
    __builtin_memcpy(out + whole, last, rest * sizeof(Out));
  }
}

template <class Function>
void map_strip(const Strip& strip) {
  using S = Signature<Function>;
  map_rows<Function>(strip, typename S::Inputs{}, std::make_integer_sequence<int, S::count - 1>{});
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

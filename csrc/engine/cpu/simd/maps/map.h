// The loop around a function of one element. The compiler vectorises it.
#pragma once

#include <utility>

#include "engine/cpu/map/strip.h"
#include "engine/cpu/simd/vector/vector.h"

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"  // not every function can be vectorised
#define TYPEDCOPY_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TYPEDCOPY_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace typedcopy::cpu::TYPEDCOPY_ISA {

inline constexpr int kMapBatch = max(32, kVectorBytes);

template <class Function, class Out, class... In>
[[gnu::noinline, gnu::flatten]] void map_batches(const Strip& strip, int64_t count, Out* out,
                                                 const In*... in) {
  const auto function = strip.parameters->get<Function>();
  for (int64_t at = 0; at < count; at += kMapBatch) {
    TYPEDCOPY_INDEPENDENT for (int i = 0; i < kMapBatch; ++i) out[at + i] = function(in[at + i]...);
  }
}

// The end of a row, padded to a batch with its first value, which the function is known to accept.
template <class T>
struct Padded {
  T values[kMapBatch];

  Padded(const T* from, int count) {
    for (int i = 0; i < kMapBatch; ++i) values[i] = from[0];
    __builtin_memcpy(values, from, count * sizeof(T));
  }
};

// Computes whole batches. All loops over the same types share the code below.
template <class Out, class... In>
using BatchLoop = void (*)(const Strip&, int64_t count, Out* out, const In*... in);

// The end of a run takes the same instructions as the rest, so it gets the same bits. Unless dst is
// an input, that is a batch which overlaps the one before.
template <class Out, class... In>
[[gnu::noinline]] void map_run(BatchLoop<Out, In...> batches, const Strip& strip, int64_t count,
                               Out* out, const In*... in) {
  const int rest = count % kMapBatch;
  const int64_t whole = count - rest;
  batches(strip, whole, out, in...);
  if (rest == 0) return;
  if (whole > 0 && ((static_cast<const void*>(in) != out) && ...)) {
    const int64_t at = count - kMapBatch;
    return batches(strip, kMapBatch, out + at, in + at...);
  }
  Out last[kMapBatch];
  batches(strip, kMapBatch, last, Padded<In>(in + whole, rest).values...);
  __builtin_memcpy(out + whole, last, rest * sizeof(Out));
}

// A loop that the compiler vectorises cannot stream, so whole lines pass through a buffer. The
// buffer is short, so that the processor can read the next part while it writes this one.
template <class Out, class... In>
void map_run_streaming(BatchLoop<Out, In...> batches, const Strip& strip, int64_t count, Out* out,
                       const In*... in) {
  constexpr int kPart = max<int>(512 / sizeof(Out), kMapBatch), kBytes = kPart * sizeof(Out);
  int64_t at = -uintptr_t(out) % kCacheLine / sizeof(Out);
  if (at > 0) map_run(batches, strip, at, out, in...);
  for (; at + kPart <= count; at += kPart) {
    alignas(kCacheLine) Out part[kPart];
    batches(strip, kPart, part, in + at...);
    TYPEDCOPY_UNROLL for (int i = 0; i < kBytes; i += kVectorBytes) {
      store_streaming(reinterpret_cast<char*>(out + at) + i,
                      load(reinterpret_cast<char*>(part) + i));
    }
  }
  map_run(batches, strip, count - at, out + at, in + at...);
}

template <class Out, class... In>
[[gnu::noinline]] void map_each_row(BatchLoop<Out, In...> batches, const Strip& strip) {
  const bool streams =
      kSet.streams && strip.streams && strip.cols * int(sizeof(Out)) >= kMinStreamedRow;
  for (int64_t r = 0; r < strip.rows; ++r) {
    const auto row = [&](int k) {
      return strip.operands[k].data + r * strip.operands[k].stride.row;
    };
    // A complex dst can be aligned to only half its size, and then no element starts a line.
    const auto run = streams && uintptr_t(row(0)) % sizeof(Out) == 0 ? map_run_streaming<Out, In...>
                                                                     : map_run<Out, In...>;
    [&]<std::size_t... K>(std::index_sequence<K...>) {
      run(batches, strip, strip.cols, reinterpret_cast<Out*>(row(0)),
          reinterpret_cast<const In*>(row(K + 1))...);
    }(std::index_sequence_for<In...>{});
  }
}

// The strip kernel around a BatchLoop.
template <auto batches>
void map_rows(const Strip& strip) {
  map_each_row(batches, strip);
}

template <class Function>
void map_strip(const Strip& strip) {
  using Out = typename Signature<Function>::Result;
  [&]<class... In>(List<In...>) {
    map_rows<&map_batches<Function, Out, In...>>(strip);
  }(typename Signature<Function>::Inputs{});
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

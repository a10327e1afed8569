// The loop around a function of one element. The compiler vectorises it.
#pragma once

#include <utility>

#include "engine/cpu/map/strip.h"
#include "engine/cpu/simd/vector/prefetch.h"

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"  // not every function can be vectorised
#define TYPEDCOPY_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TYPEDCOPY_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace typedcopy::cpu::TYPEDCOPY_ISA {

inline constexpr int kMapBatch = max(32, kVectorBytes);

template <class... T>
TYPEDCOPY_INLINE void prefetch_batches(const T*... inputs) {
  (prefetch_ahead(reinterpret_cast<const char*>(inputs), kMapBatch * sizeof(T)), ...);
}

// Computes whole batches. The inputs are the operands that are const, and follow the outputs. All
// loops over the same types share the code below.
template <class... T>
using BatchLoop = void (*)(const Strip&, int64_t count, T*... operands);

template <class Function, class = typename Signature<Function>::Results,
          class = typename Signature<Function>::Inputs, class = UpTo<Signature<Function>::outputs>>
struct PlainLoop;

template <class Function, class... Out, class... In, int... J>
struct PlainLoop<Function, List<Out...>, List<In...>, std::integer_sequence<int, J...>> {
  [[gnu::noinline, gnu::flatten]] static void batches(const Strip& strip, int64_t count,
                                                      Out*... out, const In*... in) {
    const auto function = strip.parameters->get<Function>();
    for (int64_t at = 0; at < count; at += kMapBatch) {
      if constexpr (sizeof...(Out) > 1) prefetch_batches(in + at...);
      TYPEDCOPY_INDEPENDENT for (int i = 0; i < kMapBatch; ++i) {
        const auto y = function(in[at + i]...);
        ((out[at + i] = output_of<J>(y)), ...);
      }
    }
  }
};

// The end of an operand's row, as a whole batch. An input is padded with its first value, which the
// function is known to accept. `store` copies an output to its row.
template <class T>
struct Padded {
  std::remove_const_t<T> values[kMapBatch];
  T* const row;
  const int count;

  Padded(T* row, int count) : row(row), count(count) {
    if constexpr (std::is_const_v<T>) {
      for (int i = 0; i < kMapBatch; ++i) values[i] = row[0];
      __builtin_memcpy(values, row, count * sizeof(T));
    }
  }

  void store() const {
    if constexpr (!std::is_const_v<T>) __builtin_memcpy(row, values, count * sizeof(T));
  }
};

template <class... T>
[[gnu::noinline]] void map_padded(BatchLoop<T...> batches, const Strip& strip,
                                  Padded<T>&&... ends) {
  batches(strip, kMapBatch, ends.values...);
  (ends.store(), ...);
}

template <class... T>
TYPEDCOPY_INLINE bool is_among_inputs(const void* output, T*... operands) {
  return ((std::is_const_v<T> && operands == output) || ...);
}

// The end of a run takes the same instructions as the rest, so it gets the same bits. Unless an
// output is an input, that is a batch which overlaps the one before.
template <class... T>
[[gnu::noinline]] void map_run(BatchLoop<T...> batches, const Strip& strip, int64_t count,
                               T*... operands) {
  const int rest = count % kMapBatch;
  const int64_t whole = count - rest;
  batches(strip, whole, operands...);
  if (rest == 0) return;
  if (whole > 0 && !((!std::is_const_v<T> && is_among_inputs(operands, operands...)) || ...))
    return batches(strip, kMapBatch, operands + (count - kMapBatch)...);
  map_padded(batches, strip, Padded<T>(operands + whole, rest)...);
}

// A loop that the compiler vectorises cannot stream, so whole lines pass through a buffer. The
// buffer is short, so that the processor can read the next part while it writes this one.
template <class Out, class... In>
void map_run_streaming(BatchLoop<Out, In...> batches, const Strip& strip, int64_t count, Out* out,
                       In*... in) {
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

template <class Dst, class... T>
[[gnu::noinline]] void map_each_row(BatchLoop<Dst, T...> batches, const Strip& strip) {
  const bool streams = strip.streams && strip.cols * int(sizeof(Dst)) >= kMinStreamedRow;
  for (int64_t r = 0; r < strip.rows; ++r) {
    const auto row = [&](int k) {
      return strip.operands[k].data + r * strip.operands[k].stride.row;
    };
    auto run = map_run<Dst, T...>;
    if constexpr (kSet.streams && (std::is_const_v<T> && ...)) {
      // A complex dst can be aligned to only half its size, and then no element starts a line.
      if (streams && uintptr_t(row(0)) % sizeof(Dst) == 0) run = map_run_streaming<Dst, T...>;
    }
    [&]<std::size_t... K>(std::index_sequence<K...>) {
      run(batches, strip, strip.cols, reinterpret_cast<Dst*>(row(0)),
          reinterpret_cast<T*>(row(K + 1))...);
    }(std::index_sequence_for<T...>{});
  }
}

// The strip kernel around a BatchLoop.
template <auto batches>
void map_rows(const Strip& strip) {
  map_each_row(batches, strip);
}

template <class Function>
void map_strip(const Strip& strip) {
  map_each_row(PlainLoop<Function>::batches, strip);
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

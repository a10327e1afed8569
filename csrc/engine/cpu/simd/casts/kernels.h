// The kernels that change values. The generated cpu_casts.cpp instantiates them.
#pragma once

#include "engine/cpu/copy/kernels.h"
#include "engine/cpu/simd/casts/batch_cast.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

extern const CastTable kCastTable;

// A batch has enough elements to fill a register at their narrowest (floats pass through 32 bits),
// and to spread the loop's own cost over a few cache lines. A cast from floats to narrower integers
// takes twice as many lines.
template <class To, class From>
inline constexpr int kBatchElements = [] {
  const int fills_register = kVectorBytes / min(4, min(Real<To>::bytes, Real<From>::bytes));
  const int lines =
      IsInteger<To> && !IsInteger<From> && To::bytes <= 4 && To::bytes < From::bytes ? 4 : 2;
  const int fills_lines = lines * kCacheLine / (To::bytes > From::bytes ? To::bytes : From::bytes);
  const int wanted = kCastsAreShort ? min(fills_lines, kMaxBatch) : fills_lines / 4;
  return fills_register > wanted ? fills_register : wanted;
}();

// Rows shorter than a batch go through the same kernel, padded.
[[gnu::noinline]] inline void run_padded(Kernel kernel, const Tile& tile, int elements,
                                         int dst_width, int src_width) {
  alignas(kCacheLine) char dst[16 * kMaxBatch], src[16 * kMaxBatch];
  __builtin_memset(src, 0, elements * src_width);
  const Extras extras{tile.extras->cast_rules};
  const Tile padded{dst, src, 1, elements, {}, {}, &extras};
  for (int64_t r = 0; r < tile.rows; ++r) {
    __builtin_memcpy(src, tile.src + offset_of(r, tile.src_stride.row, tile.extras->src_offsets),
                     tile.cols * src_width);
    kernel(padded);
    __builtin_memcpy(tile.dst + offset_of(r, tile.dst_stride.row, tile.extras->dst_offsets), dst,
                     tile.cols * dst_width);
  }
}

template <class To, class From, class Op>
[[gnu::flatten]] void apply(const Tile& tile) {
  constexpr int kElements = kBatchElements<To, From>;
  static_assert(kElements <= max_batch(To::bytes, From::bytes));
  if (tile.cols < kElements)
    return run_padded(apply<To, From, Op>, tile, kElements, To::bytes, From::bytes);

  const Tile t = tile;  // a store through char* could change anything that is not a local
  const TorchCastRules cast_rules = t.extras->cast_rules;
  // One test says both whether to stream and whether the address allows it.
  const uintptr_t unstreamed = t.extras->streams ? kVectorBytes - 1 : ~uintptr_t{0};
  const int64_t last = t.cols - kElements;
  for (int64_t r = 0; r < t.rows; ++r) {
    char* const dst = t.dst + offset_of(r, t.dst_stride.row, t.extras->dst_offsets);
    const char* const src = t.src + offset_of(r, t.src_stride.row, t.extras->src_offsets);
    for (int64_t at = 0;;) {
      const auto y = Op::template of<To, From, kElements>(src + at * From::bytes, cast_rules);
      char* const to = dst + at * To::bytes;
      if (uintptr_t(to) & unstreamed) [[likely]] {
        store_batch(to, y);
      } else {
        stream_batch(to, y);
      }
      at += kElements;
      if (at <= last) [[likely]]
        continue;
      if (at == t.cols) break;
      at = last;
    }
  }
}

struct CastBatch {
  template <class To, class From, int Elements>
  static auto of(const char* from, TorchCastRules cast_rules) {
    return load_and_cast<To, From, Elements>(from, cast_rules);
  }
};

struct Negate {
  template <class F, class, int Elements>
  static auto of(const char* from, TorchCastRules) {
    return negate<F>(load_batch<Elements * F::bytes / kVectorBytes>(from));
  }
};

struct Conjugate {
  template <class F, class, int Elements>
  static auto of(const char* from, TorchCastRules) {
    return conjugate<F>(load_batch<Elements * F::bytes / kVectorBytes>(from));
  }
};

template <class Dst, class Src, class To = typename Dst::Format, class From = typename Src::Format>
constexpr Kernel cast_kernel() {
  if constexpr (IsBitwise<To, From>) {
    return nullptr;
  } else {
    return apply<SharedDestination<To, From>, From, CastBatch>;
  }
}

template <class S, class F = typename S::Format>
constexpr SignKernels sign_kernels() {
  SignKernels kernels{};
  if constexpr (IsNegatable<F>) kernels.negate = apply<F, F, Negate>;
  if constexpr (IsComplex<F>) kernels.conjugate = apply<F, F, Conjugate>;
  return kernels;
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// The kernels that change values. The generated cpu_casts.cpp instantiates them.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/convert.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

extern const CastTable kCastTable;

template <class F>
inline constexpr int kLaneBytes = IsComplex<F> ? F::bytes / 2 : F::bytes;

// Enough elements to fill a register at the narrowest step (floats pass through 32 bits), and to
// cover a cache line of the wider side.
template <class To, class From>
inline constexpr int kBatchElements = [] {
  const int narrowest = min(4, min(kLaneBytes<To>, kLaneBytes<From>));
  const int widest = To::bytes > From::bytes ? To::bytes : From::bytes;
  return kVectorBytes / narrowest * widest < kCacheLine ? kCacheLine / widest
                                                        : kVectorBytes / narrowest;
}();

// Rows shorter than a batch go through the same kernel, padded.
[[gnu::noinline]] inline void run_padded(Kernel kernel, const Tile& tile, int elements,
                                         int dst_width, int src_width) {
  alignas(kCacheLine) char dst[16 * kCacheLine], src[16 * kCacheLine];
  __builtin_memset(src, 0, elements * src_width);
  const Tile padded{dst, src, 1, elements, {}, {}, tile.extras};
  for (int64_t r = 0; r < tile.rows; ++r) {
    __builtin_memcpy(src, tile.src + r * tile.src_stride.row, tile.cols * src_width);
    kernel(padded);
    __builtin_memcpy(tile.dst + r * tile.dst_stride.row, dst, tile.cols * dst_width);
  }
}

template <class To, class From, class Op>
[[gnu::flatten]] void apply(const Tile& tile) {
  constexpr int kElements = kBatchElements<To, From>;
  constexpr int kRegisters = kElements * From::bytes / kVectorBytes;
  if (tile.cols < kElements)
    return run_padded(apply<To, From, Op>, tile, kElements, To::bytes, From::bytes);

  const Tile t = tile;  // a store through char* could change anything that is not a local
  const bool saturate = t.extras->saturate;
  for (int64_t r = 0; r < t.rows; ++r) {
    char* const dst = t.dst + r * t.dst_stride.row;
    const char* const src = t.src + r * t.src_stride.row;
    for (int64_t c = 0; c < t.cols; c += kElements) {
      const int64_t at = min(c, t.cols - kElements);
      const auto x = load_batch<kRegisters>(src + at * From::bytes);
      store_batch(dst + at * To::bytes, Op::template of<To, From>(x, saturate));
    }
  }
}

struct Convert {
  template <class To, class From>
  static auto of(const auto& x, bool saturate) {
    return convert<To, From>(x, saturate);
  }
};

struct Negate {
  template <class F, class>
  static auto of(const auto& x, bool) {
    return negate<F>(x);
  }
};

struct Conjugate {
  template <class F, class>
  static auto of(const auto& x, bool) {
    return conjugate<F>(x);
  }
};

template <class Dst, class Src, class To = typename Dst::Format, class From = typename Src::Format>
constexpr Kernel cast_kernel() {
  if constexpr (IsBitwise<To, From>) {
    return nullptr;
  } else {
    return apply<typename Destination<To>::Format, From, Convert>;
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

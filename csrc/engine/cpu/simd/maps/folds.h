// The kernels for sum and amax. A sum adds in the same order in every instruction set.
#pragma once

#include "engine/cpu/map/strip.h"
#include "engine/cpu/simd/casts/batch_cast.h"
#include "scalar/number.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class T>
struct Sum {
  using Lane = T;

  template <class V>
  TYPEDCOPY_INLINE static V of(V so_far, V x) {
    return so_far + x;
  }
};

// As integers, magnitudes keep their order, and NaN lies above infinity.
template <class T>
struct Amax {
  using Lane = std::make_signed_t<Word<sizeof(T)>>;

  template <class V>
  TYPEDCOPY_INLINE static V of(V so_far, V x) {
    x &= Lane(Word<sizeof(T)>(-1) >> 1);
    return so_far > x ? so_far : x;
  }
};

// Combines the two halves of a vector until `Bytes` are left.
template <class Op, int Bytes, class V>
TYPEDCOPY_INLINE auto halve_to(V v) {
  if constexpr (sizeof(V) == Bytes) {
    return v;
  } else {
    constexpr int kHalf = sizeof(V) / sizeof(v[0]) / 2;
    return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
      return halve_to<Op, Bytes>(Op::of(__builtin_shufflevector(v, v, I...),
                                        __builtin_shufflevector(v, v, (I + kHalf)...)));
    }(std::make_integer_sequence<int, kHalf>{});
  }
}

// Folds elements of the scalar format F, in the type that they compute in.
template <template <class> class Combine, class F>
struct Folder {
  using Wide = FormatOf<Computed<F>>;
  using Op = Combine<Native<Real<Wide>>>;
  using Lane = typename Op::Lane;
  using One = Vector<Lane, Wide::bytes>;
  static constexpr int kParts = kCacheLine / kVectorBytes;
  static constexpr int kPerLine = kCacheLine / Wide::bytes;  // elements
  using Line = Batch<kParts>;
  // One core reads memory a third faster from several places at once, if they are far apart.
  static constexpr int kStreams = 4;
  static constexpr int64_t kLongRun = 1 << 14;
  static constexpr int64_t kPage = 4096;
  static constexpr bool kAmaxesAsStored = F::bytes == 2 && std::is_same_v<Op, Amax<float>>;

  TYPEDCOPY_INLINE static Line load_line(const char* src) {
    return load_and_cast<Real<Wide>, Real<F>, kCacheLine / sizeof(Lane)>(src, {});
  }

  TYPEDCOPY_INLINE static One load_one(const char* src) {
    return __builtin_bit_cast(One, to_computed<Computed<F>, F>(load<Storage<F>>(src)));
  }

  TYPEDCOPY_INLINE static void combine(Line& total, const Line& x) {
    TYPEDCOPY_UNROLL for (int i = 0; i < kParts; ++i) {
      total.part[i] = Register(Op::of(as<Lane>(total.part[i]), as<Lane>(x.part[i])));
    }
  }

  // Reduces a run's partial totals to one value, and folds in the run's last `count` elements.
  TYPEDCOPY_INLINE static One finish(Line total, const char* src, int64_t count) {
    TYPEDCOPY_UNROLL for (int half = kParts / 2; half > 0; half /= 2) {
      TYPEDCOPY_UNROLL for (int i = 0; i < half; ++i) {
        total.part[i] = Register(Op::of(as<Lane>(total.part[i]), as<Lane>(total.part[i + half])));
      }
    }
    auto slot = halve_to<Op, 16>(as<Lane>(total.part[0]));
    if constexpr (std::is_same_v<F, Wide>) {
      for (; count * F::bytes >= 16; count -= 16 / F::bytes, src += 16) {
        slot = Op::of(slot, load<decltype(slot)>(src));
      }
    }
    One one = halve_to<Op, Wide::bytes>(slot);
    for (; count > 0; --count, src += F::bytes) one = Op::of(one, load_one(src));
    return one;
  }

  // 16-bit magnitudes also keep their order as integers, and unwidened, twice as many fit a vector.
  template <int Runs>
  TYPEDCOPY_INLINE static void start_amaxes(Line (&totals)[Runs], const char* src, int64_t pitch,
                                            int64_t count) {
    Vector<int16_t> amaxes[Runs] = {};
    for (int64_t at = 0; at < count * F::bytes; at += kVectorBytes) {
      TYPEDCOPY_UNROLL for (int i = 0; i < Runs; ++i) {
        amaxes[i] = Amax<int16_t>::of(amaxes[i], load<Vector<int16_t>>(src + i * pitch + at));
      }
    }
    TYPEDCOPY_UNROLL for (int i = 0; i < Runs; ++i) {
      const auto wide = cast<Wide, F>(Batch<1>{Register(amaxes[i])}, {});
      totals[i].part[0] = Register(Op::of(as<Lane>(wide.part[0]), as<Lane>(wide.part[1])));
    }
  }

  // Folds each of several runs into one element. The result of each is that of folding it alone.
  template <int Runs>
  TYPEDCOPY_INLINE static void fold_runs(char* dst, int64_t dst_pitch, const char* src,
                                         int64_t pitch, int64_t count) {
    Line totals[Runs] = {};
    if constexpr (kAmaxesAsStored) {
      if (count >= kLongRun / kStreams) {
        const int64_t taken = count / kVectorBytes * kVectorBytes;
        start_amaxes(totals, src, pitch, taken);
        count -= taken;
        src += taken * F::bytes;
      }
    }
    for (; count >= kPerLine; count -= kPerLine, src += kPerLine * F::bytes) {
      TYPEDCOPY_UNROLL for (int i = 0; i < Runs; ++i)
          combine(totals[i], load_line(src + i * pitch));
    }
    TYPEDCOPY_UNROLL for (int i = 0; i < Runs; ++i, dst += dst_pitch) {
      store(dst, Op::of(load<One>(dst), finish(totals[i], src + i * pitch, count)));
    }
  }

  // Folds several runs, one after the other, into elements that are `stride` apart.
  template <int Runs>
  TYPEDCOPY_INLINE static void fold_across(char* dst, int64_t stride, const char* src,
                                           int64_t pitch, int64_t count) {
    for (; stride == Wide::bytes && count >= kPerLine;
         count -= kPerLine, src += kPerLine * F::bytes) {
      Line total = load_batch<kParts>(dst);
      TYPEDCOPY_UNROLL for (int i = 0; i < Runs; ++i) combine(total, load_line(src + i * pitch));
      store_batch(dst, total);
      dst += kCacheLine;
    }
    for (; count > 0; --count, src += F::bytes, dst += stride) {
      One total = load<One>(dst);
      TYPEDCOPY_UNROLL for (int i = 0; i < Runs; ++i) total =
          Op::of(total, load_one(src + i * pitch));
      store(dst, total);
    }
  }

  [[gnu::flatten]] static void fold(const Strip& strip) {
    const auto [dst, to] = strip.operands[0];
    const auto [src, from] = strip.operands[1];
    const int64_t rows = strip.rows, cols = strip.cols;
    int64_t r = 0;
    if (to.col != 0) {
      for (; to.row == 0 && r + kStreams <= rows; r += kStreams) {
        fold_across<kStreams>(dst, to.col, src + r * from.row, from.row, cols);
      }
      for (; r < rows; ++r) fold_across<1>(dst + r * to.row, to.col, src + r * from.row, 0, cols);
      return;
    }
    const bool are_apart = cols < kLongRun && rows / kStreams * from.row >= kPage;
    const int64_t share = are_apart ? rows / kStreams : 0;
    for (; r < share; ++r) {
      fold_runs<kStreams>(dst + r * to.row, share * to.row, src + r * from.row, share * from.row,
                          cols);
    }
    const int64_t piece = cols < kLongRun ? 0 : cols / kStreams / kPerLine * kPerLine;
    for (r *= kStreams; r < rows; ++r) {
      const char* const run = src + r * from.row;
      if (piece > 0) fold_runs<kStreams>(dst + r * to.row, 0, run, piece * F::bytes, piece);
      fold_runs<1>(dst + r * to.row, 0, run + kStreams * piece * F::bytes, 0,
                   cols - kStreams * piece);
    }
  }
};

// Any other scalar format is first cast into a buffer, and folded from there.
template <class F>
concept IsFoldedAsStored = (IsFloat<F> && F::bits >= 32) || std::is_same_v<F, format::Half> ||
                           std::is_same_v<F, format::BFloat16>;

template <class F>
constexpr FoldKernels fold_kernels() {
  FoldKernels kernels{};
  if constexpr (IsFoldedAsStored<Real<F>>) {
    kernels.sum = Folder<Sum, F>::fold;
    if constexpr (IsFloat<F>) kernels.amax = Folder<Amax, F>::fold;
  }
  return kernels;
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

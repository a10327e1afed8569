// Sums and largest magnitudes. The order of a sum is the same in every instruction set.
#pragma once

#include "cpu/simd/batch.h"
#include "cpu/simd/runs.h"
#include "cpu/strip.h"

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
struct Peak {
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

// A run of elements of `Width` bytes, as one.
template <class Op, int Width>
TYPEDCOPY_INLINE auto fold_run(const char* src, int64_t bytes) {
  using Lane = typename Op::Lane;
  constexpr int kStep = 128, kCount = kStep / kVectorBytes;
  Vector<Lane, 16> slot{};
  int64_t at = 0;
  if (bytes >= kStep) {
    Vector<Lane> parts[kCount] = {};
    for (; at + kStep <= bytes; at += kStep) {
      TYPEDCOPY_UNROLL for (int i = 0; i < kCount; ++i) {
        parts[i] = Op::of(parts[i], load<Vector<Lane>>(src + at + i * kVectorBytes));
      }
    }
    TYPEDCOPY_UNROLL for (int half = kCount / 2; half > 0; half /= 2) {
      TYPEDCOPY_UNROLL for (int i = 0; i < half; ++i) parts[i] = Op::of(parts[i], parts[i + half]);
    }
    slot = halve_to<Op, 16>(parts[0]);
  }
  for (; at + 16 <= bytes; at += 16) slot = Op::of(slot, load<decltype(slot)>(src + at));
  auto one = halve_to<Op, Width>(slot);
  for (; at < bytes; at += Width) one = Op::of(one, load<decltype(one)>(src + at));
  return one;
}

template <class Op, class V>
TYPEDCOPY_INLINE void fold_into(char* dst, V x) {
  store(dst, Op::of(load<V>(dst), x));
}

// An element has `Parts` lanes.
template <class Op, int Parts>
void fold_strip(const Strip& strip) {
  using Lane = typename Op::Lane;
  constexpr int kWidth = Parts * sizeof(Lane);
  const Strip::Side to = strip.operands[0], from = strip.operands[1];
  const int64_t rows = strip.rows, bytes = strip.cols * kWidth;
  for (int64_t r = 0; r < rows; ++r) {
    char* const dst = to.data + r * to.stride.row;
    const char* const src = from.data + r * from.stride.row;
    if (to.stride.col == 0) {
      fold_into<Op>(dst, fold_run<Op, kWidth>(src, bytes));
      continue;
    }
    int64_t at = 0;
    for (; to.stride.col == kWidth && at + kVectorBytes <= bytes; at += kVectorBytes) {
      fold_into<Op>(dst + at, load<Vector<Lane>>(src + at));
    }
    for (; at < bytes; at += kWidth) {
      fold_into<Op>(dst + at / kWidth * to.stride.col, load<Vector<Lane, kWidth>>(src + at));
    }
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

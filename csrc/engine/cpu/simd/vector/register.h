// One register, and the operations on it that a compiler gets right for any instruction set.
#pragma once

#include <cstdint>
#include <utility>

#include "engine/cpu/simd/vector/target.h"
#include "scalar/format.h"

#define TYPEDCOPY_UNROLL _Pragma("GCC unroll 64")

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vector = typename VectorOf<T, Bytes>::type;

using Register = Vector<long long>;
using Slot = Vector<long long, 16>;
// What a conversion that doubles the width reads, or one that halves it writes.
using HalfRegister = Vector<long long, kVectorBytes / 2>;

using Bytes = Vector<uint8_t>;
using Shorts = Vector<uint16_t>;
using Words = Vector<uint32_t>;
using Floats = Vector<float>;

template <class V>
inline constexpr bool kIsSigned = std::is_signed_v<std::remove_cvref_t<decltype(V{}[0])>>;

template <class T, class V>
TYPEDCOPY_INLINE auto as(V v) {
  return (Vector<T, sizeof(V)>)v;
}

template <class T>
TYPEDCOPY_INLINE Register splat(T value) {
  return Register(value - Vector<T>{});
}

template <class V>
TYPEDCOPY_INLINE constexpr V min(V a, V b) {
  return a < b ? a : b;
}

template <class V>
TYPEDCOPY_INLINE constexpr V max(V a, V b) {
  return a > b ? a : b;
}

template <class V = Register>
TYPEDCOPY_INLINE V load(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
TYPEDCOPY_INLINE void store(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

// Lane i of the result is lane Pick::of(i, lanes) of a followed by b.
template <class T, class Pick, class V>
TYPEDCOPY_INLINE V shuffle(V a, V b) {
  constexpr int kLanes = sizeof(V) / sizeof(T);
  return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    return V(__builtin_shufflevector(as<T>(a), as<T>(b), Pick::of(I, kLanes)...));
  }(std::make_integer_sequence<int, kLanes>{});
}

template <int PerSlot, int Half>
struct PickZip {
  static constexpr int of(int i, int lanes) {
    return i / PerSlot * PerSlot + Half * PerSlot / 2 + i % PerSlot / 2 + i % 2 * lanes;
  }
};

template <int PerSlot, int Parity>
struct PickUnzip {
  static constexpr int of(int i, int lanes) {
    const int lane = i % PerSlot * 2 + Parity;
    return i / PerSlot * PerSlot + lane % PerSlot + lane / PerSlot * lanes;
  }
};

// Reads the lanes as a matrix of `Rows` rows, column by column.
template <int Rows>
struct PickTransposed {
  static constexpr int of(int i, int lanes) { return i % Rows * (lanes / Rows) + i / Rows; }
};

// In each slot: the low (0) or high (1) halves of a and b, alternating.
template <int Width, int Half, class V>
TYPEDCOPY_INLINE V zip_slots(V a, V b) {
  return shuffle<Word<Width>, PickZip<16 / Width, Half>>(a, b);
}

// Operations that change the width by `Ratio` work within slots. To keep the elements in order
// across whole registers, call `spread` before widening, and `collect` after narrowing.
template <int Ratio>
TYPEDCOPY_INLINE Register spread(Register v) {
  return shuffle<Word<16 / Ratio>, PickTransposed<Ratio>>(v, v);
}

template <int Ratio>
TYPEDCOPY_INLINE Register collect(Register v) {
  return shuffle<Word<16 / Ratio>, PickTransposed<kSlots>>(v, v);
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

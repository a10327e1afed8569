// Elements whose type is known only at run time. A kernel that reads and writes through these
// serves every declared type, for the price of a call.
#pragma once

#include "engine/device/kernels.h"
#include "engine/map.h"
#include "formats/number.h"
#include "scalars.h"

#ifdef __CUDACC__
#define TYPEDCOPY_DEVICE_CALL __host__ __device__ __noinline__
#else
#define TYPEDCOPY_DEVICE_CALL [[gnu::noinline]]
#endif

namespace typedcopy::device {

struct AnyElement {
  uint8_t id;
  uint8_t part;  // the width of a real element, or of half a complex one
  bool complex;
  bool plain;  // the bits are those that the function sees
  Signs signs;

  AnyElement() = default;
  explicit AnyElement(const Operand& operand)
      : id(operand.element.scalar->id),
        part(alignment_of(*operand.element.scalar)),
        complex(operand.element.scalar->kind == Kind::Complex),
        plain(Cast{{operand.seen}, operand.element}.keeps_bits()),
        signs{operand.element.negated, operand.element.conjugated} {}
};

// The bits of any element, in the low end of each part.
using AnyBits = Pair<uint64_t>;

template <class F>
TYPEDCOPY_INLINE Storage<F> from_any(AnyBits x) {
  if constexpr (IsComplex<F>) {
    return {Word<F::bytes / 2>(x.real), Word<F::bytes / 2>(x.imaginary)};
  } else {
    return Storage<F>(x.real);
  }
}

template <class F>
TYPEDCOPY_INLINE AnyBits to_any(Storage<F> x) {
  if constexpr (IsComplex<F>) {
    return {x.real, x.imaginary};
  } else {
    return {x, 0};
  }
}

TYPEDCOPY_INLINE uint64_t read_word(const char* from, int width) {
  return width == 4   ? read<uint32_t>(from)
         : width == 2 ? read<uint16_t>(from)
         : width == 1 ? read<uint8_t>(from)
                      : read<uint64_t>(from);
}

TYPEDCOPY_INLINE void write_word(char* to, int width, uint64_t x) {
  width == 4   ? write(to, uint32_t(x))
  : width == 2 ? write(to, uint16_t(x))
  : width == 1 ? write(to, uint8_t(x))
               : write(to, x);
}

// Apart from `widen`, so that a thread can start all its loads before it waits for one.
template <class T>
TYPEDCOPY_INLINE AnyBits read_any(const char* from, AnyElement element) {
  const bool both = IsComplex<FormatOf<T>> && element.complex;
  return {read_word(from, element.part), both ? read_word(from + element.part, element.part) : 0};
}

template <class T, class F>
TYPEDCOPY_INLINE T widen_as(AnyBits x, Signs signs) {
  if constexpr (F::kind == Kind::Opaque) {
    return {};
  } else {
    return to_computed<T, F>(with_signs<F>(from_any<F>(x), signs.negated, signs.conjugated));
  }
}

template <class F, class T>
TYPEDCOPY_INLINE AnyBits narrow_as(T x, Signs signs, Habits habits) {
  if constexpr (F::kind == Kind::Opaque) {
    return {};
  } else {
    return to_any<F>(with_signs<F>(from_computed<F>(x, habits), signs.negated, signs.conjugated));
  }
}

template <class T, class... S>
TYPEDCOPY_DEVICE_CALL T widen_any(List<S...>, AnyBits x, int id, Signs signs) {
  T y{};
  static_cast<void>(
      ((id == S::id && (y = widen_as<T, typename S::Format>(x, signs), true)) || ...));
  return y;
}

template <class T, class... S>
TYPEDCOPY_DEVICE_CALL AnyBits narrow_any(List<S...>, T x, int id, Signs signs, Habits habits) {
  AnyBits y{};
  static_cast<void>(
      ((id == S::id && (y = narrow_as<typename S::Format>(x, signs, habits), true)) || ...));
  return y;
}

template <class T>
TYPEDCOPY_INLINE T widen(AnyBits x, AnyElement element) {
  if (element.plain) return __builtin_bit_cast(T, from_any<FormatOf<T>>(x));
  return widen_any<T>(declared::Scalars{}, x, element.id, element.signs);
}

template <class T>
TYPEDCOPY_INLINE void write_any(char* to, AnyElement element, T x, Habits habits) {
  using F = FormatOf<T>;
  const AnyBits y = element.plain
                        ? to_any<F>(__builtin_bit_cast(Storage<F>, x))
                        : narrow_any(declared::Scalars{}, x, element.id, element.signs, habits);
  write_word(to, element.part, y.real);
  if (element.complex) write_word(to + element.part, element.part, y.imaginary);
}

}  // namespace typedcopy::device

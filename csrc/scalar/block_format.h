// Block formats, one block at a time, for the CPU and devices alike: how elements are encoded with
// a scale, and decoded. block_scale.h chooses the scale.
//
// The generator emits a struct for each declared block format. B stands for one:
//
//   using Element = ...;  // see block_element.h
//   using Scale = ...;    // a float, or LikeSource
//   static constexpr BlockTraits traits;
#pragma once

#include "scalar/block_element.h"

namespace typedcopy {
namespace format {

// Marks a scale that is stored in the type of the tensor being quantised.
struct LikeSource : Base<Kind::Opaque, 32> {};

}  // namespace format

struct BlockTraits {
  int length;    // of a block, or 0 if each call gives it
  int per_byte;  // codes in a byte
  bool has_global_scale;
  bool has_zero_points;
  bool high_nibble_first;
};

// The types that block formats are encoded from and decoded to.
enum class ValueType : uint8_t { Half, BFloat16, Float32 };
inline constexpr int kValueTypes = 3;

template <class Visit>
TYPEDCOPY_INLINE auto visit_value_type(ValueType type, Visit visit) {
  if (type == ValueType::Half) return visit(format::Half{});
  if (type == ValueType::BFloat16) return visit(format::BFloat16{});
  return visit(format::Float32{});
}

// One float32 that all the scales of a tensor are multiplied or divided by.
struct GlobalScale {
  float value = 1;
  bool divides = false;
};

namespace blocks {

// Calls `visit` with the scalar format that B's scales are stored in.
template <class B, class Visit>
TYPEDCOPY_INLINE auto visit_scale(ValueType source, Visit visit) {
  if constexpr (std::is_same_v<typename B::Scale, format::LikeSource>) {
    return visit_value_type(source, visit);
  } else {
    return visit(typename B::Scale{});
  }
}

// Whether the codes reach further on one side of 0 than on the other. If so, a block's positive and
// negative extremes bound its scale separately.
template <class B, class E = typename B::Element>
inline constexpr bool kHasTwoSides = kReachAbove<E> != kReachBelow<E>;

// The magnitudes of a block's extremes, as float32 bits. As integers they keep their order, and NaN
// lies above infinity. Without kHasTwoSides, only the amax counts, and `above` holds it.
template <class Bits>
struct Extremes {
  Bits above, below;  // 0 if no element is on that side of 0

  TYPEDCOPY_INLINE Bits amax() const { return lanes::larger(above, below); }
};

// `x` holds float32 bits. Each extreme ignores an x of the other sign, which compares as negative.
template <class B>
TYPEDCOPY_INLINE void include(Extremes<uint32_t>& extremes, uint32_t x) {
  extremes.above = lanes::larger(extremes.above, kHasTwoSides<B> ? x : x & ~kSign32);
  if (kHasTwoSides<B>) extremes.below = lanes::larger(extremes.below, x ^ kSign32);
}

template <class B>
concept HasPowerScale = IsPowerOfTwo<typename B::Scale>;

// Scales an element, ready for `code_of`. `by` comes from `by_of`.
template <class B, class Floats>
TYPEDCOPY_INLINE Floats scaled(Floats x, Floats by, Floats zero_point) {
  if constexpr (HasPowerScale<B>) return x * by;  // `by` is the scale's exact reciprocal
  return B::traits.has_zero_points ? x / by + zero_point : x / by;
}

// Whether quotient_by_reciprocal serves B. A quotient that underflows must get the code of 0
// anyway.
template <class B, class E = typename B::Element>
inline constexpr bool kCanAvoidDivision =
    !HasPowerScale<B> && !IsListed<E> && (IsInteger<E> || value_of<E>(uint32_t{1}) > 0x1p-30f);

using fused::needs_division;

// Equals `scaled` for a block that needs no division.
template <class B, class Floats, class MultiplyAdd>
TYPEDCOPY_INLINE Floats scaled_by_reciprocal(Floats x, Floats by, Floats reciprocal,
                                             Floats zero_point, MultiplyAdd multiply_add) {
  const Floats quotient = fused::quotient_by_reciprocal(x, by, reciprocal, multiply_add);
  return B::traits.has_zero_points ? quotient + zero_point : quotient;
}

// Stochastic rounding is defined with the plain product, for a block that needs no division. Its
// error is less than the noise can tell, unless the codes are integers of 8 bits.
template <class B, class E = typename B::Element>
inline constexpr bool kMultipliesAtRandom = kCanAvoidDivision<B> && (IsFloat<E> || E::bits == 4);

template <class B, class Floats>
TYPEDCOPY_INLINE Floats scaled_by_product(Floats x, Floats reciprocal, Floats zero_point) {
  return B::traits.has_zero_points ? x * reciprocal + zero_point : x * reciprocal;
}

// The factor that a block's values are multiplied by when they are decoded.
template <class B, class S, class Bits>
TYPEDCOPY_INLINE FloatsLike<Bits> factor_of(Bits scale, GlobalScale global) {
  const auto factor = widened<S>(scale);
  if constexpr (!B::traits.has_global_scale) return factor;
  return global.divides ? factor / global.value : factor * global.value;
}

// The `by` of `scaled`, from a stored scale. A block whose factor is 0 gets the codes of 0.
template <class B, class S, class Bits>
TYPEDCOPY_INLINE FloatsLike<Bits> by_of(Bits scale, float global_scale) {
  if constexpr (HasPowerScale<B>) return widened<S>(2 * S::bias - scale);
  const auto factor = factor_of<B, S>(scale, {global_scale});
  return factor == 0 ? INFINITY : factor;
}

template <class B, class Floats>
TYPEDCOPY_INLINE Floats restored(Floats value, Floats factor, Floats zero_point) {
  return (B::traits.has_zero_points ? value - zero_point : value) * factor;
}

// How codes are packed

template <class B>
inline constexpr int kPerByte = B::traits.per_byte;

// The bit at which an element's code starts in a word of codes.
template <class B>
TYPEDCOPY_INLINE constexpr int shift_of(int element) {
  return 8 / kPerByte<B> * (element ^ B::traits.high_nibble_first);
}

// A byte whose codes are all that of 0.
template <class B>
inline constexpr uint8_t kZeroCodes =
    code_of<typename B::Element>(0.f) * (kPerByte<B> == 1 ? 1 : 0x11);

}  // namespace blocks
}  // namespace typedcopy

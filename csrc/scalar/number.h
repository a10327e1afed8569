// The C++ types that arithmetic is done in, and what a declared expression may call.
#pragma once

#include <math.h>
#include <stdlib.h>

#include <algorithm>

#include "scalar/cast.h"

namespace typedcopy {
namespace math {

template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;

// A product that stays one. In spite of -ffp-contract=off, g++ fuses products that are alternately
// added and subtracted, as in complex arithmetic, where it vectorises them.
template <class T>
TYPEDCOPY_INLINE T rounded_product(T a, T b) {
#if __has_builtin(__builtin_assoc_barrier) && !defined(__CUDACC__)
  return __builtin_assoc_barrier(a * b);
#else
  return a * b;
#endif
}

// This stands in for std::complex, which devices lack, and whose product is a library call.
template <class T>
struct Complex {
  T re, im;

  Complex() = default;
  template <Arithmetic A, Arithmetic B = T>
  TYPEDCOPY_INLINE constexpr Complex(A re, B im = 0) : re(T(re)), im(T(im)) {}

  using C = Complex;
  TYPEDCOPY_INLINE friend C operator+(C a) { return a; }
  TYPEDCOPY_INLINE friend C operator-(C a) { return {-a.re, -a.im}; }
  TYPEDCOPY_INLINE friend C operator+(C a, C b) { return {a.re + b.re, a.im + b.im}; }
  TYPEDCOPY_INLINE friend C operator-(C a, C b) { return {a.re - b.re, a.im - b.im}; }
  TYPEDCOPY_INLINE friend C operator*(C a, C b) {
    return {rounded_product(a.re, b.re) - rounded_product(a.im, b.im),
            rounded_product(a.re, b.im) + rounded_product(a.im, b.re)};
  }
  // Smith's method: scaling by the larger part of b keeps |b|^2 from overflowing.
  TYPEDCOPY_INLINE friend C operator/(C a, C b) {
    const bool wide = fabs(b.re) >= fabs(b.im);
    const T major = wide ? b.re : b.im, minor = wide ? b.im : b.re;
    const T ratio = major == 0 ? 0 : minor / major;
    const T length = major + minor * ratio;
    const T u = wide ? a.re : a.im, v = wide ? a.im : a.re;
    const T ur = rounded_product(u, ratio), vr = rounded_product(v, ratio);
    return {(u + vr) / length, (wide ? v - ur : ur - v) / length};
  }
  TYPEDCOPY_INLINE C& operator+=(C b) { return *this = *this + b; }
  TYPEDCOPY_INLINE C& operator-=(C b) { return *this = *this - b; }
  TYPEDCOPY_INLINE C& operator*=(C b) { return *this = *this * b; }
  TYPEDCOPY_INLINE C& operator/=(C b) { return *this = *this / b; }
  TYPEDCOPY_INLINE friend bool operator==(C a, C b) { return a.re == b.re && a.im == b.im; }

  TYPEDCOPY_INLINE friend T real(C a) { return a.re; }
  TYPEDCOPY_INLINE friend T imag(C a) { return a.im; }
  TYPEDCOPY_INLINE friend C conj(C a) { return {a.re, -a.im}; }
  TYPEDCOPY_INLINE friend T abs(C a) { return hypot(a.re, a.im); }
  TYPEDCOPY_INLINE friend C exp(C a) { return {exp(a.re) * cos(a.im), exp(a.re) * sin(a.im)}; }
  TYPEDCOPY_INLINE friend C log(C a) { return {log(abs(a)), atan2(a.im, a.re)}; }
};

template <Arithmetic T>
TYPEDCOPY_INLINE T real(T a) {
  return a;
}

template <Arithmetic T>
TYPEDCOPY_INLINE T imag(T) {
  return 0;
}

template <Arithmetic T>
TYPEDCOPY_INLINE T conj(T a) {
  return a;
}

// Like torch.maximum and torch.minimum, max and min pass a NaN on.
template <Arithmetic A, Arithmetic B, class T = std::common_type_t<A, B>>
TYPEDCOPY_INLINE T max(A a, B b) {
  return ((T(a) > T(b)) | (a != a)) ? T(a) : T(b);
}

template <Arithmetic A, Arithmetic B, class T = std::common_type_t<A, B>>
TYPEDCOPY_INLINE T min(A a, B b) {
  return ((T(a) < T(b)) | (a != a)) ? T(a) : T(b);
}

}  // namespace math

template <class F>
struct ComputedOf {
  using type =
      std::conditional_t<IsBool<F>, bool, std::conditional_t<IsNarrow<F>, float, Native<F>>>;
};
template <IsComplex F>
struct ComputedOf<F> {
  using type = math::Complex<typename ComputedOf<Real<F>>::type>;
};
// The type that elements of a scalar format are computed in.
template <class F>
using Computed = typename ComputedOf<F>::type;

template <class T>
struct FormatFor {
  using type = std::conditional_t<
      std::is_same_v<T, bool>, format::Bool,
      std::conditional_t<std::is_integral_v<T>, format::Integer<8 * sizeof(T), std::is_signed_v<T>>,
                         std::conditional_t<sizeof(T) == 4, format::Float32, format::Float64>>>;
};
template <class T>
struct FormatFor<math::Complex<T>> {
  using type = format::Complex<typename FormatFor<T>::type>;
};
template <class T>
using FormatOf = typename FormatFor<T>::type;

template <class T, class From>
TYPEDCOPY_INLINE T to_computed(Storage<From> x) {
  return __builtin_bit_cast(T, cast_one<FormatOf<T>, From>(x, {}));
}

template <class To, class T>
TYPEDCOPY_INLINE Storage<To> from_computed(T x, TorchCastRules cast_rules) {
  return cast_one<To, FormatOf<T>>(__builtin_bit_cast(Storage<FormatOf<T>>, x), cast_rules);
}

}  // namespace typedcopy

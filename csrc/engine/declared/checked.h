// The checks in a declared kernel's code. A GPU cannot throw, so there a failed one traps.
#pragma once

#include <stdexcept>
#include <string>

#include "scalar/format.h"

namespace typedcopy {

#ifdef __CUDA_ARCH__

TYPEDCOPY_INLINE void fail_index(const char*, int, int64_t, int64_t) { __trap(); }
TYPEDCOPY_INLINE void fail_division() { __trap(); }

#else

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_index(const char* tensor, int dim,
                                                              int64_t index, int64_t size) {
  throw std::out_of_range("index " + std::to_string(index) + " is out of bounds for dimension " +
                          std::to_string(dim) + " of " + tensor + ", which has the size " +
                          std::to_string(size));
}

// torch's whole message is "ZeroDivisionError", so this one starts with that word.
[[noreturn, gnu::cold, gnu::noinline]] inline void fail_division() {
  throw std::domain_error("ZeroDivisionError: a kernel divides an integer by 0");
}

#endif

namespace math {

template <class A, class B>
concept AreIntegers = std::is_integral_v<A> && std::is_integral_v<B>;

// Processors fault on a divisor of 0, and on the least integer divided by -1, where torch wraps.
template <class T>
TYPEDCOPY_INLINE constexpr T checked_quotient(T a, T b) {
  if (b == 0) fail_division();
  return std::is_signed_v<T> && b == T(-1) ? T(0 - std::make_unsigned_t<T>(a)) : a / b;
}

template <class T>
TYPEDCOPY_INLINE constexpr T checked_remainder(T a, T b) {
  if (b == 0) fail_division();
  return std::is_signed_v<T> && b == T(-1) ? 0 : a % b;
}

// The division of two integers cannot be overloaded. So the generator writes `a / b` as
// `a / _checked() / b` and `a /= b` as `a /= _checked() = b`, and likewise with `%`. The operators
// around them bind as before, and any other types divide as they would have.
struct _checked {
  template <class A>
  struct Dividend {
    A a;

    template <class B>
    TYPEDCOPY_INLINE constexpr auto operator/(B b) const -> decltype(std::declval<A>() / b) {
      if constexpr (AreIntegers<A, B>) return checked_quotient<decltype(a / b)>(a, b);
      return a / b;
    }

    template <class B>
    TYPEDCOPY_INLINE constexpr auto operator%(B b) const -> decltype(std::declval<A>() % b) {
      if constexpr (AreIntegers<A, B>) return checked_remainder<decltype(a % b)>(a, b);
      return a % b;
    }
  };

  template <class B>
  struct Divisor {
    B b;

    template <class A>
    TYPEDCOPY_INLINE constexpr friend A& operator/=(A& a, Divisor divisor) {
      if constexpr (AreIntegers<A, B>) return a = Dividend<A>{a} / divisor.b;
      return a /= divisor.b;
    }

    template <class A>
    TYPEDCOPY_INLINE constexpr friend A& operator%=(A& a, Divisor divisor) {
      if constexpr (AreIntegers<A, B>) return a = Dividend<A>{a} % divisor.b;
      return a %= divisor.b;
    }
  };

  template <class A>
  TYPEDCOPY_INLINE constexpr friend Dividend<A> operator/(A a, _checked) {
    return {a};
  }

  template <class A>
  TYPEDCOPY_INLINE constexpr friend Dividend<A> operator%(A a, _checked) {
    return {a};
  }

  template <class B>
  TYPEDCOPY_INLINE constexpr Divisor<B> operator=(B b) const {
    return {b};
  }
};

}  // namespace math
}  // namespace typedcopy

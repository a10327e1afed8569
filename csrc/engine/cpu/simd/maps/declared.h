// Makes CPU functions of declared kernels. The compiler reads this ahead of the generated source.
#pragma once

#include <algorithm>

#include "engine/cpu/simd/maps/map_narrow.h"
#include "engine/declared/description.h"
#include "scalar/number.h"

// glibc has vector forms of these, but says so only under -ffast-math.
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235
#define TYPEDCOPY_VECTORISED(name)                                              \
  extern "C" __attribute__((simd("notinbranch"))) double name(double) noexcept; \
  extern "C" __attribute__((simd("notinbranch"))) float name##f(float) noexcept;
TYPEDCOPY_VECTORISED(cos)
TYPEDCOPY_VECTORISED(erf)
TYPEDCOPY_VECTORISED(exp)
TYPEDCOPY_VECTORISED(expm1)
TYPEDCOPY_VECTORISED(log)
TYPEDCOPY_VECTORISED(log1p)
TYPEDCOPY_VECTORISED(sin)
TYPEDCOPY_VECTORISED(tanh)
#endif

namespace typedcopy::declared_kernels {

template <class... In>
constexpr bool takes_only_floats(List<In...>) {
  return (std::is_same_v<In, float> && ...);
}

template <template <class> class Expression, class S>
constexpr Function element_function() {
  using F = typename S::Format;
  using Typed = Expression<Computed<F>>;
  Function function{.map_strip = cpu::TYPEDCOPY_ISA::map_strip<Typed>};
  if constexpr (IsFloat<F> && F::bits == 16 &&
                takes_only_floats(typename Signature<Typed>::Inputs{}))
    function.map_stored = cpu::TYPEDCOPY_ISA::map_narrow_strip<Typed, F>;
  return function;
}

template <class Code, class T, bool WindowsFit>
[[gnu::flatten]] void run_loops(const Body& shared, int64_t first, int64_t last) {
  const Body body = shared;  // a local, so the compiler knows that no store changes it
  if constexpr (Code::kLoops == 0) {
    Code::template run<T>(body, nullptr);
  } else {
    constexpr int kInner = Code::kLoops - 1;
    Windows windows;
    if constexpr (WindowsFit) windows = {Code::kWindows, std::size(Code::kWindows)};
    while (first < last) {
      int64_t at[Code::kLoops];
      for (int64_t i = kInner, rest = first; i >= 0; --i) {
        at[i] = rest % body.each[i];
        rest /= body.each[i];
      }
      const int64_t count = std::min(last - first, body.each[kInner] - at[kInner]);
      for (int64_t i = 0; i < count; ++i, ++at[kInner]) Code::template run<T>(body, at, windows);
      first += count;
    }
  }
}

template <class Code, class T>
void run_body(const Body& body, int64_t first, int64_t last) {
  if constexpr (requires { Code::kWindows; }) {
    if (std::ranges::all_of(Code::kWindows, [&](const Window& each) { return each.fits(body); }))
      return run_loops<Code, T, /*WindowsFit=*/true>(body, first, last);
  }
  run_loops<Code, T, /*WindowsFit=*/false>(body, first, last);
}

template <class Code, class S>
constexpr Function body_function() {
  using T = Computed<typename S::Format>;
  return {.measure = Code::template measure<T>, .run_body = run_body<Code, T>};
}

}  // namespace typedcopy::declared_kernels

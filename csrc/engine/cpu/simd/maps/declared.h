// Makes CPU functions of declared kernels. The compiler reads this ahead of the generated source.
#pragma once

#include <algorithm>

#include "engine/cpu/simd/maps/map_shorts.h"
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

template <class Typed, class TypedOnShorts, class Outs, class Ins>
constexpr Loops loops_of() {
  using OnShorts = cpu::TYPEDCOPY_ISA::ShortLoop<TypedOnShorts, Outs, Ins>;
  Loops loops{.on_computed = cpu::TYPEDCOPY_ISA::map_strip<Typed>};
  if constexpr (OnShorts::kIsUseful)
    loops.on_shorts = cpu::TYPEDCOPY_ISA::map_rows<OnShorts::batches>;
  return loops;
}

template <class... In, class... Out>
List<In..., FormatOf<NoiseFor<Out>>...> with_noise(List<In...>, List<Out...>);

template <template <class> class Code, class S, bool IsForward>
constexpr Function element_function() {
  using F = typename S::Format;
  using Typed = Code<Computed<F>>;
  using Outs = typename Typed::template _Outputs<F>;
  using Ins = typename Typed::template _Inputs<F>;
  Function function{.nearest = loops_of<Typed, Typed, Outs, Ins>()};
  if constexpr (IsForward && CanRoundAtRandom<Typed>)
    function.at_random = loops_of<AtRandom<Typed, false>, AtRandom<Typed, true>, Outs,
                                  decltype(with_noise(Ins{}, Outs{}))>();
  return function;
}

template <class Code, class F, bool WindowsFit, bool IsRehearsal>
[[gnu::flatten]] void run_loops(const Body& shared, int64_t first, int64_t last,
                                Journal* journals) {
  Body body = shared;  // a local, so the compiler knows that no store changes it
  body.is_rehearsal = IsRehearsal;
  body.journals = Code::kIsRehearsed ? nullptr : journals;
  if constexpr (Code::kLoops == 0) {
    Code::template run<Computed<F>, F>(body, nullptr);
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
      for (int64_t i = 0; i < count; ++i, ++at[kInner])
        Code::template run<Computed<F>, F>(body, at, windows);
      first += count;
    }
  }
}

template <class Code, class F, bool IsRehearsal>
void run_body(const Body& body, int64_t first, int64_t last, Journal* journals) {
  if constexpr (requires { Code::kWindows; }) {
    if (std::ranges::all_of(Code::kWindows, [&](const Window& each) { return each.fits(body); }))
      return run_loops<Code, F, /*WindowsFit=*/true, IsRehearsal>(body, first, last, journals);
  }
  run_loops<Code, F, /*WindowsFit=*/false, IsRehearsal>(body, first, last, journals);
}

template <class Code, class S>
constexpr Function body_function() {
  using F = typename S::Format;
  Function function{.measure = Code::template measure<Computed<F>>,
                    .run_body = run_body<Code, F, /*IsRehearsal=*/false>};
  if constexpr (Code::kIsRehearsed) function.rehearse_body = run_body<Code, F, true>;
  return function;
}

}  // namespace typedcopy::declared_kernels

// Makes device functions of declared code. The compiler is given the backend's header and then
// this one, ahead of the generated source.
#pragma once

#include "engine/declared/at_random.h"
#include "engine/declared/description.h"
#include "engine/device/map/map.h"

namespace typedcopy::device {

// Runs the body of a declared kernel, with one thread for each point of its loops.
template <class Code, class F>
struct BodyKernel : Unshared {
  Body body;
  int64_t points;
  Divisor<uint64_t> each[kMaxBodyRank];

  static void launch(const Body& body, int64_t points, Queue queue) {
    BodyKernel kernel{{}, body, points, {}};
    for (int i = 0; i < Code::kLoops; ++i) kernel.each[i] = Divisor<uint64_t>(body.each[i]);
    ::Backend::launch(kernel, queue);
  }

  int64_t blocks() const { return ceil_div(points, kThreads); }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared&) const {
    uint64_t index = thread.block * kThreads + thread.index;
    if (index >= uint64_t(points)) return;
    int64_t at[Code::kLoops + 1];
    TYPEDCOPY_DEVICE_UNROLL for (int i = Code::kLoops - 1; i > 0; --i) at[i] = each[i].split(index);
    at[0] = index;
    Code::template run<Computed<F>, F>(body, at);
  }
};

}  // namespace typedcopy::device

namespace typedcopy::declared_kernels {

template <template <class> class Code, class S, bool IsForward>
constexpr Function element_function() {
  using Typed = Code<Computed<typename S::Format>>;
  Function function{.nearest = {.launch = device::MapKernels<Typed>::launch}};
  if constexpr (IsForward && CanRoundAtRandom<Typed>)
    function.at_random.launch = device::MapKernels<AtRandom<Typed, /*MayBranch=*/false>>::launch;
  return function;
}

template <class Code, class S>
constexpr Function body_function() {
  using F = typename S::Format;
  return {.measure = Code::template measure<Computed<F>>,
          .launch_body = device::BodyKernel<Code, F>::launch};
}

}  // namespace typedcopy::declared_kernels

// Makes device functions of declared code. The compiler is given the backend's header and then
// this one, ahead of the generated source.
#pragma once

#include "engine/description.h"
#include "engine/device/map.h"

namespace typedcopy::device {

// One thread for each point.
template <class Code, class T>
struct BodyKernel {
  Body body;
  int64_t points;
  Divisor each[kMaxBodyRank];

  static void launch(const Body& body, int64_t points, Queue queue) {
    BodyKernel kernel{body, points, {}};
    for (int i = 0; i < Code::kLoops; ++i) kernel.each[i] = Divisor(body.each[i], points);
    ::Backend::launch(kernel, queue);
  }

  int64_t blocks() const { return ceil_div(points, kThreads); }

  struct Shared {};
  TYPEDCOPY_INLINE void load(Thread, Shared&) const {}

  TYPEDCOPY_INLINE void store(Thread thread, const Shared&) const {
    int64_t index = thread.block * kThreads + thread.index, at[Code::kLoops + 1];
    if (index >= points) return;
    TYPEDCOPY_DEVICE_UNROLL for (int i = Code::kLoops - 1; i > 0; --i) at[i] = each[i].split(index);
    at[0] = index;
    Code::template run<T>(body, at);
  }
};

}  // namespace typedcopy::device

namespace typedcopy::kernels {

template <template <class> class Expression, class S>
constexpr Function element_function() {
  return {.launch_map = device::launch_map_of<Expression<Computed<typename S::Format>>, S>};
}

template <class Code, class S>
constexpr Function body_function() {
  using T = Computed<typename S::Format>;
  return {.measure = Code::template measure<T>, .launch_body = device::BodyKernel<Code, T>::launch};
}

}  // namespace typedcopy::kernels

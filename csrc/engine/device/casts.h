// Instantiates the kernels for one backend. The compiler is given that backend's header, which
// defines the struct `Backend`, ahead of this one. See docs/backends.md.
#pragma once

#include "engine/device/kernels.h"
#include "engine/device/primitives.h"

namespace typedcopy::device {

using Launcher = void (*)(const Plan& plan, Queue queue);

template <class To, class From>
void launch(const Plan& plan, Queue queue) {
  switch (plan.pattern) {
    case Pattern::Contiguous: return ::Backend::launch(Contiguous<To, From>(plan), queue);
    case Pattern::Transpose: return ::Backend::launch(Transpose<To, From>(plan), queue);
    case Pattern::Strided: return ::Backend::launch(Strided<To, From>(plan), queue);
  }
}

template <class Dst, class Src, class From = typename Src::Format>
constexpr Launcher cast_kernel() {
  return launch<SharedDestination<typename Dst::Format, From>, From>;
}

// Generated: [dst][src].
extern const Launcher* const kCastsByDst[];

}  // namespace typedcopy::device

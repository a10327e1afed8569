// What the generated table of a device library is made of. The compiler is given the backend's
// header ahead of this one.
#pragma once

#include "device/primitives.h"
#include "engine/device/copy/contiguous.h"

namespace typedcopy::device {

using Launcher = void (*)(const CopyPlan& plan, Queue queue);

template <class To, class From>
void launch_contiguous(const CopyPlan& plan, Queue queue) {
  ::Backend::launch(Contiguous<To, From>(plan), queue);
}

template <class Dst, class Src, class From = typename Src::Format>
constexpr Launcher cast_kernel() {
  return launch_contiguous<SharedDestination<typename Dst::Format, From>, From>;
}

// The generated table of launchers, indexed by the ids of the scalar types as [dst][src].
extern const Launcher* const kCastsByDst[];

}  // namespace typedcopy::device

// The one symbol that a device library exports.
#include "engine/device/copy/casts.h"
#include "engine/device/core/launchers.h"

namespace typedcopy::device {
namespace {

void launch(const CopyPlan& plan, Queue queue) {
  const auto& [dst, src, _] = plan.cast;
  switch (plan.pattern) {
    case Pattern::Contiguous:
      if (plan.word) return launch_contiguous<Raw<1>, Raw<1>>(plan, queue);
      return kCastsByDst[dst.scalar->id][src.scalar->id](plan, queue);
    case Pattern::Unaligned: {
      const Run run{plan.dst, plan.src, plan.cols.size * plan.cols.dst / dst.width()};
      return launch_batch({&run, 1}, plan.cast, queue);
    }
    case Pattern::Transpose:
    case Pattern::Channels: return launch_tiles(plan, queue);
    default: return launch_strided(plan, queue);
  }
}

void copy(const Transfer& transfer, Queue queue) {
  for_each_plan(transfer, [&](const CopyPlan& plan) { launch(plan, queue); });
}

template <class B>
bool is_capturing(Queue queue) {
  if constexpr (requires { B::is_capturing(queue); }) {
    return B::is_capturing(queue);
  } else {
    return false;
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const Primitives* typedcopy_primitives() {
  static const Primitives primitives{::Backend::check,
                                     ::Backend::upload,
                                     ::Backend::download,
                                     ::Backend::send,
                                     ::Backend::map,
                                     is_capturing<::Backend>,
                                     copy,
                                     launch_batch,
                                     launch_fused,
                                     launch_quantize,
                                     launch_fold};
  return &primitives;
}

}  // namespace typedcopy::device

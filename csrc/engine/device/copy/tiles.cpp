#include "engine/device/copy/tiles.h"

#include "engine/device/core/launchers.h"

namespace typedcopy::device {

void launch_tiles(const CopyPlan& plan, Queue queue) {
  visit_cast(plan.cast, plan.word, [&]<class C>(const C& cast) {
    using InPackets = Transpose<C, transposed_packet(C::kWidest)>;
    if (plan.pattern == Pattern::Channels) return ::Backend::launch(Channels<C>(plan, cast), queue);
    if (plan.in_packets) return ::Backend::launch(InPackets(plan, cast), queue);
    ::Backend::launch(Transpose<C, 1>(plan, cast), queue);
  });
}

}  // namespace typedcopy::device

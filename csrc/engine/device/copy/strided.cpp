#include "engine/device/copy/strided.h"

#include "engine/device/core/launchers.h"

namespace typedcopy::device {

void launch_strided(const CopyPlan& plan, Queue queue) {
  visit_cast(plan.cast, plan.word, [&]<class C>(const C& cast) {
    using InPackets = Strided<C, strided_packet(C::kWidest)>;
    if (plan.pattern == Pattern::Elementwise) {
      return ::Backend::launch(Elementwise<C>(plan, cast), queue);
    }
    if (plan.in_packets) return ::Backend::launch(InPackets(plan, cast), queue);
    ::Backend::launch(Strided<C, 1>(plan, cast), queue);
  });
}

}  // namespace typedcopy::device

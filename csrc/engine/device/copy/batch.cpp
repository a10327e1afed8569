#include "engine/device/copy/batch.h"

#include "engine/device/core/launchers.h"

namespace typedcopy::device {

void launch_batch(std::span<const Run> runs, const Cast& cast, Queue queue) {
  const bool in_bytes = cast.keeps_bits();
  visit_cast(cast, /*word=*/in_bytes ? 1 : 0, [&]<class C>(const C& sized) {
    if constexpr (!std::is_same_v<C, NoCast<C::kWidest>> || C::kWidest == 1) {
      for (auto run = runs.begin(); run != runs.end();) {
        Batch<C> batch(sized);
        for (; run != runs.end() && batch.count < batch.kMaxRuns; ++run) {
          batch.add({run->dst, run->src, run->length * (in_bytes ? cast.dst.width() : 1)});
        }
        ::Backend::launch(batch, queue);
      }
    }
  });
}

}  // namespace typedcopy::device

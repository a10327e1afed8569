#include "engine/device/fold_plan.h"

#include <algorithm>
#include <bit>

namespace typedcopy::device {

FoldPlan make_fold_plan(Fold fold, const Transfer& transfer, FoldLaunch launch) {
  const auto& [dst, src, layout, cast] = transfer;
  const int width = cast.src.width();
  FoldPlan plan{};
  plan.fold = fold;
  plan.dst = dst;
  plan.src = src;
  plan.scalar = cast.src.scalar->id;
  plan.signs = {cast.src.negated, cast.src.conjugated};
  plan.block_size = launch.block_size;

  const bool along_runs = layout.rank() > 0 && layout[0].dst == 0;
  if (along_runs && layout[0].src == width) {
    uint64_t starts = uintptr_t(src) | layout[0].size * width;
    for (int i = 1; i < layout.rank(); ++i) starts |= layout[i].src;
    plan.packed = starts % 16 == 0;
  }
  const int packet = plan.packed ? 16 / width : 1;
  plan.outputs = 1;
  for (const Dim& dim : layout) plan.outputs *= dim.dst == 0 ? 1 : dim.size;
  plan.indexer.count = layout.numel() / packet;
  plan.length = plan.indexer.count / plan.outputs;

  if (along_runs) {
    const int64_t threads =
        std::max(ceil_div(plan.length, launch.coarsening), std::min<int64_t>(plan.length, kWarp));
    plan.group = std::bit_ceil(uint64_t(std::min<int64_t>(threads, launch.block_size)));
    plan.loads = launch.coarsening;
  } else {  // neighbours in memory belong to different elements of dst
    plan.group = 1;
    plan.loads = std::max(launch.coarsening, kWarp);
  }
  plan.parts = ceil_div(plan.length, plan.group * plan.loads);

  for (const bool folded : {true, false}) {
    for (const Dim& dim : layout) {
      if ((dim.dst == 0) != folded) continue;
      const int step = &dim == layout.begin() ? packet : 1;
      plan.indexer.dims[plan.indexer.rank++] = {Divisor(dim.size / step, plan.indexer.count),
                                                dim.dst * plan.parts, dim.src * step};
    }
  }
  return plan;
}

}  // namespace typedcopy::device

#include "engine/device/map/fold_plan.h"

#include <algorithm>
#include <bit>

#include "engine/device/core/packet.h"

namespace typedcopy::device {
namespace {

// Short rows share a warp, so that each thread has several loads to spread its fixed costs over.
// A group is still large enough to read whole sectors of memory, and if it can, whole cache lines.
int64_t threads_for(int64_t loads, bool packed, FoldLaunch launch) {
  const int64_t line = packed ? 8 : kWarp;
  const int64_t least = std::min(loads, std::clamp<int64_t>(loads / 4, line / 4, line));
  return std::min<int64_t>(std::max(ceil_div(loads, launch.coarsening), least), launch.block_size);
}

}  // namespace

FoldPlan make_fold_plan(Fold fold, const Transfer& transfer, FoldLaunch launch) {
  const auto& [dst, src, layout, cast] = transfer;
  const int width = cast.src.width();
  const bool along_runs = layout.rank() > 0 && layout[0].dst == 0;
  bool packed = along_runs && layout[0].src == width;
  if (packed) {
    uint64_t starts = uintptr_t(src) | layout[0].size * width;
    for (int i = 1; i < layout.rank(); ++i) starts |= layout[i].src;
    packed = starts % kPacketBytes == 0;
  }

  Indexer<uint64_t, 1> within;
  for (const Dim& dim : layout) {
    const int step = packed && &dim == layout.begin() ? kPacketBytes / width : 1;
    if (dim.dst == 0) within.push(dim.size / step, {dim.src * step});
  }
  // Unless the fold is along runs, neighbours in memory belong to different elements of dst.
  const int group =
      along_runs ? std::bit_ceil<uint32_t>(threads_for(within.count(), packed, launch)) : 1;
  const int loads = along_runs ? launch.coarsening : std::max(launch.coarsening, kWarp);
  const int64_t parts = ceil_div(within.count(), group * loads);

  FoldPlan plan{
      {launch.block_size, group}, fold, dst, src, cast.src, packed, loads, parts, within, {}};
  for (const Dim& dim : layout) {
    if (dim.dst != 0) plan.outputs.push(dim.size, {dim.dst * parts, dim.src});
  }
  return plan;
}

}  // namespace typedcopy::device

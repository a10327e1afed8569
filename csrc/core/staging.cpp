#include "core/staging.h"

#include <algorithm>
#include <numeric>

namespace typedcopy {

Staging stage(const Transfer& transfer, int64_t Dim::* order) {
  const auto& [dst, src, layout, conversion] = transfer;
  const Element held =
      conversion.dst.width() < conversion.src.width() ? conversion.dst : conversion.src;

  int sorted[kMaxRank];
  std::iota(sorted, sorted + layout.rank(), 0);
  std::sort(sorted, sorted + layout.rank(),
            [&](int a, int b) { return layout[a].*order < layout[b].*order; });
  int64_t strides[kMaxRank];
  int64_t bytes = held.width();
  for (int i = 0; i < layout.rank(); ++i) {
    const Dim& dim = layout[sorted[i]];
    strides[sorted[i]] = dim.src == 0 ? 0 : bytes;
    if (dim.src != 0) bytes *= dim.size;
  }

  Staging staging{{nullptr, src, {}, {held, conversion.src, conversion.saturate}},
                  {dst, nullptr, {}, {conversion.dst, held, conversion.saturate}},
                  bytes};
  for (int i = 0; i < layout.rank(); ++i) {
    if (layout[i].src != 0) staging.pack.layout.push({layout[i].size, strides[i], layout[i].src});
    staging.unpack.layout.push({layout[i].size, layout[i].dst, strides[i]});
  }
  return staging;
}

}  // namespace typedcopy

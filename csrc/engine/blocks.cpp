#include "engine/blocks.h"

#include <algorithm>

namespace typedcopy {

void Blocks::for_each_region(const Map& map, const std::function<void(Map&)>& visit) const {
  std::vector<int64_t> by_dim;  // a map has no dimensions of size 1
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1) continue;
    by_dim.push_back(lengths[i] == kWholeDimension ? sizes[i] : std::min(lengths[i], sizes[i]));
  }

  // Each with the dimension at which its cutting goes on.
  std::vector<std::pair<Map, size_t>> pending;
  pending.emplace_back(map, 0);
  while (!pending.empty()) {
    auto [region, dim] = std::move(pending.back());
    pending.pop_back();
    for (; dim < by_dim.size(); ++dim) {
      const int64_t length = by_dim[dim];
      if (length == 1) continue;
      MapDim &within = region.dims[dim], across = within;
      const int64_t ragged = within.size % length;
      across.size /= length;
      within.size = length;
      for (int k = 0; k < region.count; ++k) {
        region.operands[k].is_per_block ? within.strides[k] = 0 : across.strides[k] *= length;
      }
      if (ragged > 0) {
        Map& edge = pending.emplace_back(region, dim + 1).first;
        edge.dims[dim].size = ragged;
        for (int k = 0; k < edge.count; ++k)
          edge.operands[k].advance(across.size * across.strides[k]);
      }
      if (across.size > 1) region.dims.push_back(across);
    }
    visit(region);
  }
}

}  // namespace typedcopy

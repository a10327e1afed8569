#include "engine/map/scale_grid.h"

#include <algorithm>
#include <tuple>

namespace typedcopy {

void Blocks::for_each_region(Map& region, const std::function<void(Map&)>& visit) const {
  int64_t by_dim[kMaxRank];
  int rank = 0;  // a map has no dimensions of size 1
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1) continue;
    by_dim[rank++] = lengths[i] == kWholeDimension ? sizes[i] : std::min(lengths[i], sizes[i]);
  }

  // Each with the dimension at which its cutting goes on.
  std::vector<std::pair<Map, int>> edges;
  for (int dim = 0;; edges.pop_back()) {
    for (; dim < rank; ++dim) {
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
        Map& edge = edges.emplace_back(region, dim + 1).first;
        edge.dims[dim].size = ragged;
        for (int k = 0; k < edge.count; ++k)
          edge.operands[k].advance(across.size * across.strides[k]);
      }
      if (across.size > 1) region.dims.push_back(across);
    }
    visit(region);
    if (edges.empty()) return;
    std::tie(region, dim) = std::move(edges.back());
  }
}

}  // namespace typedcopy

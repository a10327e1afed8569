#include "engine/map/scale_grid.h"

#include <algorithm>

namespace typedcopy {

ScaleGrid::ScaleGrid(Map& map, Sizes sizes, Sizes lengths) : map_(map) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (sizes[i] == 1) continue;
    lengths_[rank_++] = lengths[i] == kWholeDimension ? sizes[i] : std::min(lengths[i], sizes[i]);
  }
}

bool ScaleGrid::next_region() {
  int first_uncut = 0;
  if (has_begun_) {
    if (edges_.empty()) return false;
    map_ = std::move(edges_.back().map);
    first_uncut = edges_.back().first_uncut;
    edges_.pop_back();
  }
  has_begun_ = true;
  for (int dim = first_uncut; dim < rank_; ++dim) cut(dim);
  return true;
}

// Splits a dimension into one within a block and one across blocks, and sets a ragged end aside.
void ScaleGrid::cut(int dim) {
  const int64_t length = lengths_[dim];
  if (length == 1) return;
  MapDim& within = map_.dims[dim];
  MapDim across = within;
  const int64_t ragged = within.size % length;
  across.size /= length;
  within.size = length;
  for (int k = 0; k < map_.count; ++k) {
    if (map_.operands[k].is_per_block) {
      within.strides[k] = 0;
    } else {
      across.strides[k] *= length;
    }
  }
  if (ragged > 0) {
    edges_.push_back({map_, dim + 1});
    Map& edge = edges_.back().map;
    edge.dims[dim].size = ragged;
    for (int k = 0; k < edge.count; ++k) edge.operands[k].advance(across.size * across.strides[k]);
  }
  if (across.size > 1) map_.dims.push_back(across);
}

}  // namespace typedcopy

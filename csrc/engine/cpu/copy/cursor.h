// Walking through the tiles of a tiling.
#pragma once

#include <algorithm>

#include "engine/cpu/copy/tiling.h"

namespace typedcopy::cpu {

// The position of one tile in the nest of loops.
class Cursor {
 public:
  Cursor(const Tiling& tiling, int64_t index) : tiling_(tiling) {
    at_[0] = at_[1] = 0;
    for (int level = 0; level < tiling.depth; ++level) {
      const int i = tiling.loops[level];
      const int64_t count = ceil_div(tiling.axes[i].size, tiling.axes[i].tile);
      at_[i] = 0;
      move(i, index % count * tiling.axes[i].tile);
      index /= count;
    }
  }

  // Moves to the next tile, and wraps around from the last to the first.
  void advance() {
    for (int level = 0; level < tiling_.depth; ++level) {
      const int i = tiling_.loops[level];
      const Axis& axis = tiling_.axes[i];
      if (at_[i] + axis.tile < axis.size) return move(i, axis.tile);
      move(i, -at_[i]);
    }
  }

  int64_t rows() const { return std::min(tiling_.rows().tile, tiling_.rows().size - at_[1]); }
  int64_t cols(int64_t overhang) const {
    return std::min(tiling_.cols().tile + overhang, tiling_.cols().size - at_[0]);
  }
  int64_t col() const { return at_[0]; }
  int64_t row() const { return at_[1]; }

  int64_t dst = 0;
  int64_t src = 0;

 private:
  void move(int i, int64_t by) {
    at_[i] += by;
    const Axis& axis = tiling_.axes[i];
    if (axis.dst != kListed) dst += by * axis.dst;
    if (axis.src != kListed) src += by * axis.src;
  }

  const Tiling& tiling_;
  int64_t at_[kMaxRank];
};

// One side's offsets along a listed axis, for one tile at a time.
class OffsetTable {
 public:
  OffsetTable(const Layout& listed, int64_t Dim::* side, int64_t* offsets)
      : listed_(listed), side_(side), offsets_(offsets) {}

  void list(int64_t first, int64_t count, int64_t cell = 1) {
    if (first == first_) return;
    first_ = first;
    list_offsets(listed_, side_, first / cell, count / cell, offsets_);
  }

 private:
  const Layout& listed_;
  int64_t Dim::* side_;
  int64_t* offsets_;
  int64_t first_ = -1;
};

}  // namespace typedcopy::cpu

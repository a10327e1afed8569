// Cuts a map into regions within which a block's scale simply broadcasts.
#pragma once

#include "engine/core/array.h"
#include "engine/map/map.h"

namespace typedcopy {

inline constexpr int64_t kWholeDimension = -1;

// The map is over an array that is cut into blocks, and each operand that `is_per_block` has one
// element for each block. There is a region for the whole blocks, and one for each combination of
// ragged edges.
//
//   for (ScaleGrid grid(map, sizes, lengths); grid.next_region();) run(map);
class ScaleGrid {
 public:
  // `lengths` are those of a block along each dimension of the array, or kWholeDimension.
  ScaleGrid(Map& map, Sizes sizes, Sizes lengths);

  // Turns the map into the next region, and returns false if there is none.
  bool next_region();

 private:
  struct Edge {
    Map map;
    int first_uncut;  // the dimension at which its cutting goes on
  };

  void cut(int dim);

  Map& map_;
  int64_t lengths_[kMaxRank];  // for the map's dimensions, which lack those of size 1
  int rank_ = 0;
  bool has_begun_ = false;
  std::vector<Edge> edges_;  // still to be visited
};

}  // namespace typedcopy

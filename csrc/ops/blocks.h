// A tensor cut into blocks, with one value for each.
#pragma once

#include <c10/util/FunctionRef.h>

#include "core/map.h"
#include "ops/arguments.h"

namespace typedcopy::ops {

class Blocks {
 public:
  // Without sizes, the tensor is one block. A size of -1 is the whole dimension.
  Blocks(const Tensor& tensor, const char* name, const std::optional<Sizes>& block);

  // The shape of a tensor with one value for each block.
  const Sizes& grid() const { return grid_; }

  // For a map over the tensor, in which the operands in `per_block` have the shape of the grid.
  // Cuts it into maps in which those broadcast: one for the whole blocks, and one for each
  // combination of ragged edges.
  void for_each_region(const Map& map, unsigned per_block,
                       c10::function_ref<void(Map&)> visit) const;

 private:
  Sizes grid_;
  Sizes lengths_;  // of a block, along each dimension that a map has
};

}  // namespace typedcopy::ops

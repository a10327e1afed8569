#include "ops/blocks.h"

namespace typedcopy::ops {

Blocks::Blocks(const Tensor& tensor, const char* name, const std::optional<Sizes>& block) {
  TORCH_CHECK_VALUE(!block || int64_t(block->size()) == tensor.dim(), "block is ",
                    at::IntArrayRef(*block), ", but ", name, " has rank ", tensor.dim(),
                    "; give one size for each dimension");
  for (int64_t i = 0; i < tensor.dim(); ++i) {
    const int64_t size = tensor.size(i), length = block ? (*block)[i] : -1;
    TORCH_CHECK_VALUE(length >= 1 || length == -1, "block is ", at::IntArrayRef(*block),
                      ", but a size must be at least 1, or -1 for the whole dimension");
    if (block) grid_.push_back(length == -1 ? 1 : size / length + (size % length > 0));
    if (size != 1) lengths_.push_back(length == -1 ? size : std::min(length, size));
  }
}

void Blocks::for_each_region(const Map& map, unsigned per_block,
                             c10::function_ref<void(Map&)> visit) const {
  cut(map, 0, per_block, visit);
}

void Blocks::cut(Map map, int dim, unsigned per_block, c10::function_ref<void(Map&)> visit) const {
  for (; dim < int(lengths_.size()); ++dim) {
    const int64_t length = lengths_[dim];
    if (length == 1) continue;
    MapDim &within = map.dims[dim], across = within;
    const int64_t ragged = within.size % length;
    across.size /= length;
    within.size = length;
    for (int k = 0; k < map.count; ++k) {
      per_block >> k & 1 ? within.strides[k] = 0 : across.strides[k] *= length;
    }
    if (ragged > 0) {
      Map edge = map;
      edge.dims[dim].size = ragged;
      for (int k = 0; k < map.count; ++k) {
        if (across.strides[k] != 0) edge.operands[k].data += across.size * across.strides[k];
      }
      cut(edge, dim + 1, per_block, visit);
    }
    if (across.size > 1) map.dims[map.rank++] = across;
  }
  visit(map);
}

}  // namespace typedcopy::ops

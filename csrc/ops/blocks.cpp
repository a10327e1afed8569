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
  // Each with the dimension at which its cutting goes on.
  std::vector<std::pair<Map, size_t>> pending{{map, 0}};
  while (!pending.empty()) {
    auto [region, dim] = std::move(pending.back());
    pending.pop_back();
    for (; dim < lengths_.size(); ++dim) {
      const int64_t length = lengths_[dim];
      if (length == 1) continue;
      MapDim &within = region.dims[dim], across = within;
      const int64_t ragged = within.size % length;
      across.size /= length;
      within.size = length;
      for (int k = 0; k < region.count; ++k) {
        per_block >> k & 1 ? within.strides[k] = 0 : across.strides[k] *= length;
      }
      if (ragged > 0) {
        Map& edge = pending.emplace_back(region, dim + 1).first;
        edge.dims[dim].size = ragged;
        for (int k = 0; k < edge.count; ++k) {
          if (across.strides[k] != 0) edge.operands[k].data += across.size * across.strides[k];
        }
      }
      if (across.size > 1) region.dims.push_back(across);
    }
    visit(region);
  }
}

}  // namespace typedcopy::ops

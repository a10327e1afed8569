// What a result will be like. Sizes and strides may be symbols.
#pragma once

#include "torch/core/checks.h"

namespace typedcopy::ops {

struct Shape {
  SymSizes sizes, strides;
  c10::ScalarType dtype;

  static Shape contiguous(c10::SymIntArrayRef sizes, c10::ScalarType dtype);
  // In that format. To preserve is to be laid out as `model.to(dtype)` is, if it has these sizes.
  static Shape like(const Tensor& model, c10::SymIntArrayRef sizes, c10::ScalarType dtype,
                    c10::MemoryFormat format = c10::MemoryFormat::Preserve);

  Tensor allocate(c10::Device device) const;
};

using Shapes = c10::SmallVector<Shape, 2>;

}  // namespace typedcopy::ops

// The sizes, strides and dtype that a result will have. Sizes and strides may be symbolic.
#pragma once

#include "torch/core/checks.h"

namespace typedcopy::ops {

struct Shape {
  SymSizes sizes, strides;
  c10::ScalarType dtype;

  static Shape contiguous(c10::SymIntArrayRef sizes, c10::ScalarType dtype);
  // Gives a shape in the memory format. Preserve means the strides of `model.to(dtype)` if `model`
  // has these sizes, and contiguous strides if it does not.
  static Shape like(const Tensor& model, c10::SymIntArrayRef sizes, c10::ScalarType dtype,
                    c10::MemoryFormat format = c10::MemoryFormat::Preserve);

  Tensor allocate(c10::Device device) const;
};

using Shapes = c10::SmallVector<Shape, 2>;

}  // namespace typedcopy::ops

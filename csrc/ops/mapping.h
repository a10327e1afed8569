// From tensors to a Map, and the tensors that results go to.
#pragma once

#include <c10/util/FunctionRef.h>

#include "core/map.h"
#include "ops/arguments.h"

namespace typedcopy::ops {

// A map over a shape with at least one element. Each operand comes with the dtype that the
// function sees it as.
class Mapping : public Map {
 public:
  Mapping(at::IntArrayRef sizes, const Tensor& dst, c10::ScalarType seen);

  // It is repeated along the dimensions in which it has size 1, or none.
  void add(const Tensor& input, c10::ScalarType seen);
  void add(const c10::Scalar& constant, c10::ScalarType seen);
  // Each element's index in row-major order.
  void add_position();

 private:
  void add(const Tensor& tensor, const void* data, c10::ScalarType seen);

  Sizes sizes_;  // the map has no dimensions for those of size 1
};

// A number as an operand of any map.
Operand constant_operand(const c10::Scalar& value, c10::ScalarType seen);

// A new tensor on the device of `model`, and laid out like it if the sizes are the same.
Tensor allocate(at::IntArrayRef sizes, c10::ScalarType dtype, const Tensor& model,
                c10::MemoryFormat format = c10::MemoryFormat::Preserve);

// The first of the tensors that has these sizes, or else the first.
const Tensor& model_among(const Tensors& tensors, at::IntArrayRef sizes);

// A copy of the values, with no history.
Tensor cast(const Tensor& tensor, c10::ScalarType dtype,
            c10::MemoryFormat format = c10::MemoryFormat::Preserve);

// Has `fill` write the result, unless it is empty. That is `out` if it is defined, by way of a
// temporary if it overlaps an input; or else a new tensor.
Tensor produce(const Arguments& inputs, c10::ScalarType dtype, const Tensor& out,
               c10::function_ref<void(const Tensor&)> fill,
               c10::MemoryFormat format = c10::MemoryFormat::Preserve);

}  // namespace typedcopy::ops

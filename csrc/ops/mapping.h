// From tensors to a Map.
#pragma once

#include "core/map.h"
#include "ops/arguments.h"

namespace typedcopy::ops {

template <class T>
inline constexpr c10::ScalarType kDtypeOf = c10::CppTypeToScalarType<T>::value;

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

  // Once the map has run.
  void finish() const;

 private:
  void add(const Tensor& tensor, const void* data, c10::ScalarType seen);

  Sizes sizes_;  // the map has no dimensions for those of size 1
  // A cast that is torch's to do goes through a temporary of the dtype that the function sees.
  Tensors widened_;
  Tensor dst_, written_;
};

// A number as an operand of any map.
Operand constant_operand(const c10::Scalar& value, c10::ScalarType seen);

}  // namespace typedcopy::ops

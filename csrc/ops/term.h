// A scale or a bias: a tensor, a number, or neither.
#pragma once

#include "ops/mapping.h"

namespace typedcopy::ops {

struct Term {
  Tensor tensor;
  std::optional<c10::Scalar> number = {};

  bool is_given() const { return tensor.defined() || number; }

  // Whether torch would promote floats of this rank to double beside it.
  bool widens(int64_t rank) const {
    return tensor.defined() && tensor.scalar_type() == c10::kDouble &&
           (tensor.dim() > 0 || rank == 0);
  }

  bool may_exceed_float() const {
    return number ? std::isinf(float(number->toDouble())) : tensor.scalar_type() == c10::kDouble;
  }

  void check(Arguments& arguments, const char* name, bool broadcasts) const {
    const bool is_complex = tensor.defined() ? tensor.is_complex() : number && number->isComplex();
    TORCH_CHECK_TYPE(!is_complex, name, " must be real, not complex");
    if (!tensor.defined()) return;
    arguments.add(tensor, name, {.broadcasts = broadcasts, .may_be_host_scalar = true});
    numeric_scalar(tensor.scalar_type(), c10::str("the dtype of ", name).c_str());
  }

  // As torch does, this reads a CPU tensor at once if the map is for a device.
  void add_to(Mapping& map, const Tensor& dst, c10::ScalarType seen, double identity) const {
    if (!tensor.defined()) return map.add(number.value_or(identity), seen);
    tensor.is_cpu() && !dst.is_cpu() ? map.add(tensor.item(), seen) : map.add(tensor, seen);
  }
};

}  // namespace typedcopy::ops

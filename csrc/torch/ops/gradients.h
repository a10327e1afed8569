// The operators that gradients are made of, as C++ functions.
#pragma once

#include <ATen/ops/real.h>

#include "torch/dispatch/operator.h"

namespace typedcopy::ops {

// The gradient of a real input is the real part of a complex one.
inline Tensor real_part(const Tensor& tensor) {
  return tensor.defined() && tensor.is_complex() ? at::real(tensor) : tensor;
}

// Calls convert(src, dtype, scale=...), where the scale is a tensor, a number or absent.
inline Tensor scaled(const Tensor& src, c10::ScalarType dtype, const Tensor& scale = {},
                     const std::optional<c10::Scalar>& number = {}) {
  return Builtin::named("convert")({src, dtype, scale.defined() ? scale : IValue(), number,
                                    IValue(), IValue(), "torch", "torch", IValue(),
                                    c10::MemoryFormat::Preserve})[0];
}

// The gradient of an input that was broadcast: summed to its shape, and cast to its dtype.
inline Tensor sum_to(const Tensor& whole, const Gradients::Source& input) {
  if (!are_same(whole.sym_sizes(), input.sizes)) {
    return Builtin::named("_sum_to")({whole, c10::SymIntArrayRef(input.sizes), input.dtype})[0];
  }
  return whole.scalar_type() == input.dtype ? whole : scaled(whole, input.dtype);
}

}  // namespace typedcopy::ops

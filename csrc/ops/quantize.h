// typedcopy.quantize and typedcopy.dequantize.
#pragma once

#include "ops/convert.h"

namespace typedcopy::ops {

// Returns q and its scales.
Tensors quantize(const Tensor& src, c10::ScalarType dtype, const std::optional<Sizes>& block);

// `out` may be undefined.
Tensor dequantize(const Tensor& q, const Term& scale, std::optional<c10::ScalarType> dtype,
                  const std::optional<Sizes>& block, const Tensor& out = {});

}  // namespace typedcopy::ops

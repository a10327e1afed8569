// Calls a kernel that is declared by expressions.
#pragma once

#include "ops/kernel_library.h"

namespace typedcopy::ops {

// `out` and optional inputs may be undefined.
Tensor call_element_kernel(KernelLibrary& library, std::string_view name, const Tensors& inputs,
                           c10::ArrayRef<c10::Scalar> scalars,
                           std::optional<c10::ScalarType> dtype = {}, const Tensor& out = {});

}  // namespace typedcopy::ops

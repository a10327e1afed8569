// Calls a kernel that is declared by bodies.
#pragma once

#include "ops/kernel_library.h"

namespace typedcopy::ops {

Tensors call_body_kernel(KernelLibrary& library, std::string_view name, const Tensors& inputs,
                         c10::ArrayRef<c10::Scalar> scalars);

}  // namespace typedcopy::ops

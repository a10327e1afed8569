// The tensors that results go to.
#pragma once

#include <c10/util/FunctionRef.h>

#include "ops/arguments.h"

namespace typedcopy::ops {

inline constexpr auto kContiguous = c10::MemoryFormat::Contiguous;

// A new tensor on the device of `model`, and laid out like it if the sizes are the same.
Tensor allocate(at::IntArrayRef sizes, c10::ScalarType dtype, const Tensor& model,
                c10::MemoryFormat format = c10::MemoryFormat::Preserve);

// A copy of the values, with no history.
Tensor cast(const Tensor& tensor, c10::ScalarType dtype,
            c10::MemoryFormat format = c10::MemoryFormat::Preserve);

// Has `fill` write the result, unless it is empty. That is `out` if it is defined, by way of a
// temporary if it overlaps an input; or else a new tensor.
Tensor produce(const Arguments& inputs, c10::ScalarType dtype, const Tensor& out,
               c10::function_ref<void(const Tensor&)> fill,
               c10::MemoryFormat format = c10::MemoryFormat::Preserve);

}  // namespace typedcopy::ops

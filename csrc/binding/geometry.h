// From two tensors to the plain data that the kernels are given.
#pragma once

#include <ATen/core/Tensor.h>

#include "binding/table.h"
#include "core/transfer.h"

namespace typedcopy {

// Of a tensor that is not empty. Throws if it reaches past its storage, and for a sign bit on a
// type without negatives.
Element element_of(View view, const char* name);

bool broadcasts(const Tensor& dst, const Tensor& src);
// Throws unless it does.
void check_shapes(const Tensor& dst, const Tensor& src);

// Whether a tensor is contiguous, holds its values as they are, and lies within its storage.
bool is_plain_run(const c10::TensorImpl& tensor, int width);

// The layout of a copy into a dst that is not empty. Throws for an expanded dst, and as
// element_of does.
// Leaves the pointers null, since asking for dst's gives copy-on-write storage its own copy.
Transfer inspect(View dst, View src);

// `inspect`, with the pointers.
Transfer prepare(View dst, View src);

}  // namespace typedcopy

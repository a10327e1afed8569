// Turns tensors into the plain data that the engine is given.
#pragma once

#include <ATen/core/Tensor.h>

#include "engine/core/array.h"
#include "torch/table/table.h"

namespace typedcopy {

// Throws for a tensor that reaches past its storage, and for a sign bit on a type without
// negatives. Copy-on-write storage stays shared, so call `mutable_data_ptr` first on one that is to
// be written.
Array array_of(View view, const char* name);

inline Sizes sizes_of(at::IntArrayRef sizes) { return {sizes.data(), sizes.size()}; }

// Describes a copy into a dst that is not empty. Throws for an expanded dst, and as array_of does.
Transfer inspect(View dst, View src);

// Like `inspect`, but for a copy that will run: a copy-on-write dst gets memory of its own.
Transfer prepare(View dst, View src);

}  // namespace typedcopy

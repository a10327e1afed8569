// What keeps a copy right when it is left to torch, which corrupts or crashes on some inputs.
// typedcopy/_delegation.py uses these too.
#pragma once

#include "torch/copy/copy.h"

namespace typedcopy {

// Throws for memory on which torch would crash.
void check_for_torch(const Tensor& tensor, const char* name);
// The same for the source of `to`, unless it will not be read.
void check_for_torch(const Tensor& src, const Target& target);

// Whether torch is sure to be right only if src is first copied to a new tensor of dst's dtype.
bool needs_staging(const Tensor& dst, const Tensor& src);

// Each is ours if it can be, and otherwise torch's, with those precautions.
void copy_anywhere(const Tensor& dst, const Tensor& src, bool non_blocking);
Tensor to_anywhere(const Tensor& src, const Target& target);

}  // namespace typedcopy

// Precautions for a copy that is left to torch, which corrupts data or crashes on some inputs.
// typedcopy/_ops/delegation.py uses these too.
#pragma once

#include "torch/copy/copy.h"

namespace typedcopy {

// Throws for memory on which torch would crash.
void check_for_torch(const Tensor& tensor, const char* name);
// Checks the source of `to` in that way, unless `to` will not read it.
void check_for_torch(const Tensor& src, const Target& target);

// Whether src must first be copied to a new tensor of dst's dtype for torch's copy to be safe.
bool needs_staging(const Tensor& dst, const Tensor& src);

// These two use our kernels if they can, and otherwise call torch with the precautions above.
void copy_anywhere(const Tensor& dst, const Tensor& src, bool non_blocking);
Tensor to_anywhere(const Tensor& src, const Target& target);

}  // namespace typedcopy

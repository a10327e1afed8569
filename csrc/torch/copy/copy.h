// Tensor.copy_ and Tensor.to, above the generated table.
#pragma once

#include <ATen/core/Tensor.h>

#include "torch/table/table.h"

namespace typedcopy {

// Does all that Tensor.copy_ does, for a pair that why_delegated does not leave to torch.
void copy_native(const Tensor& dst, const Tensor& src, bool non_blocking);

// The next four functions are the parts of copy_native, for callers that arrange them differently.

// Throws whatever copy_native would, and writes nothing.
void check_copy(const Tensor& dst, const Tensor& src);
bool records_gradient(const Tensor& dst, const Tensor& src);
// Copies the values only, without autograd or the version counter.
void copy_values(const Tensor& dst, const Tensor& src, bool non_blocking);
// Bumps dst's version and counts the copy.
void finish_copy(const Tensor& dst);

// The arguments of `to`. Options that are not set are taken from src.
struct Target {
  c10::TensorOptions options;
  bool non_blocking = false;
  bool copy = false;
  c10::MemoryFormat memory_format = c10::MemoryFormat::Preserve;
};

const char* why_delegated(const Tensor& src, const Target& target);
// Whether src already meets the target, so that `to` returns src itself.
bool is_at(const Tensor& src, const Target& target);
// Always returns a new tensor.
Tensor copy_to(const Tensor& src, const Target& target);
// Returns src if it meets the target, and otherwise a copy.
Tensor to_native(const Tensor& src, const Target& target);

}  // namespace typedcopy

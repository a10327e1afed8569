// Tensor.copy_ and Tensor.to, above the generated table.
#pragma once

#include <ATen/core/Tensor.h>

#include "torch/runtime/table.h"

namespace typedcopy {

// The whole contract, for a pair that is ours.
void copy_native(const Tensor& dst, const Tensor& src, bool non_blocking);

// Its parts, for callers that arrange them otherwise.

// Throws whatever copy_native would, and writes nothing.
void check_copy(const Tensor& dst, const Tensor& src);
bool records_gradient(const Tensor& dst, const Tensor& src);
// The values only, with no autograd and no version counter.
void copy_values(const Tensor& dst, const Tensor& src, bool non_blocking);
// Bumps dst's version and counts the copy.
void finish_copy(const Tensor& dst);

// Where the result of `to` lives. Unset options are src's.
struct Target {
  c10::TensorOptions options;
  bool non_blocking = false;
  bool copy = false;
  c10::MemoryFormat memory_format = c10::MemoryFormat::Preserve;
};

const char* why_delegated(const Tensor& src, const Target& target);
// Whether src is all that the target asks for, so that `to` returns src itself.
bool is_at(const Tensor& src, const Target& target);
// Always a new tensor.
Tensor copy_to(const Tensor& src, const Target& target);
// The one or the other.
Tensor to_native(const Tensor& src, const Target& target);

}  // namespace typedcopy

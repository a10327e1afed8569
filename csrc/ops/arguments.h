// Checks of an operation's arguments. Each error names the argument.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "binding/table.h"

namespace typedcopy::ops {

using Tensors = std::vector<Tensor>;
using Sizes = at::DimVector;

// Such as "torch.float32".
std::string dtype_name(c10::ScalarType dtype);

// The shortest digits that name a value, as a double or else as a float.
std::string spelled(const c10::Scalar& value, bool as_double = true);

// Throws unless the dtype is declared, and has numeric values.
const Scalar& numeric_scalar(c10::ScalarType dtype, const char* name);

// What a narrow float, real or complex, is computed in. Any other type is its own.
c10::ScalarType computed_dtype(c10::ScalarType dtype);

struct Role {
  bool broadcasts = false;          // with the tensors before it
  bool may_be_host_scalar = false;  // on the CPU with rank 0, it goes with any device
};

// The tensors of one call. There is no torch function to hand these operations to, so what a copy
// would delegate is refused.
class Arguments {
 public:
  // Checks a tensor, and that it is on the device of the first.
  void add(const Tensor& tensor, const char* name, Role role = {});

  const Tensors& tensors() const { return tensors_; }
  const Sizes& sizes() const { return sizes_; }

  // Throws if autograd would have to pass through a result of this dtype, or through `out`.
  void check_gradient(c10::ScalarType dtype, const Tensor& out) const;

  // The dtype of the result: the one asked for, or out's, or else `fallback`. Checks both, and
  // that `out`, if it is defined, can take a result of `sizes`.
  c10::ScalarType check_result(std::optional<c10::ScalarType> dtype, const Tensor& out,
                               c10::ScalarType fallback) const;

 private:
  void check(const Tensor& tensor, const char* name, Role role) const;
  void broadcast(at::IntArrayRef own, const char* name);

  Tensors tensors_;
  c10::SmallVector<const char*, 4> names_;
  Sizes sizes_;
};

}  // namespace typedcopy::ops

// What all operators do that write some of their arguments in place.
#pragma once

#include "torch/dispatch/call.h"

namespace typedcopy::ops {

// The arguments that a schema marks as written, such as `Tensor(a!) p`.
class Updates {
 public:
  Updates() = default;
  explicit Updates(const c10::FunctionSchema& schema);

  bool empty() const { return indices_.empty(); }
  bool has(size_t index) const { return std::ranges::count(indices_, index) > 0; }
  const std::vector<size_t>& indices() const { return indices_; }

  // Throws for an updated tensor that is expanded, or whose version cannot be bumped.
  void check_writable(Arguments arguments) const;
  // Throws for an updated tensor that needs a gradient.
  void check_no_gradient(Arguments arguments) const;
  // Whether a tensor has the storage of an updated one.
  bool may_change(const Tensor& tensor, Values values) const;

  // Throws if updated tensors overlap. Returns the arguments with a copy in place of each other
  // tensor that overlaps one of them, or nothing if there is none.
  std::optional<std::vector<IValue>> separate(Arguments arguments) const;

  void bump_versions(Values values) const;

 private:
  std::vector<size_t> indices_;
};

}  // namespace typedcopy::ops

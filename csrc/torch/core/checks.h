// The checks of tensors and dtypes, for copies and operators alike. Each error names the argument.
// Those of sizes also take symbols, as torch.compile has them.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <string>

#include "torch/table/registry.h"

namespace typedcopy {

using SymSizes = c10::SymDimVector;

// Such as "torch.float32".
std::string dtype_name(c10::ScalarType dtype);

[[noreturn]] void throw_not_numeric(c10::ScalarType dtype, const char* prefix, const char* name);

// Throws unless the dtype is declared; and for the second, unless it has numeric values.
const ScalarInfo& declared_scalar(c10::ScalarType dtype, const char* name);
inline const ScalarInfo& numeric_scalar(c10::ScalarType dtype, const char* name) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(dtype)];
  if (!scalar || scalar->kind == Kind::Opaque) throw_not_numeric(dtype, "", name);
  return *scalar;
}
// The same for a tensor's dtype.
inline const ScalarInfo& numeric_scalar(const Tensor& tensor, const char* name) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(tensor.scalar_type())];
  if (!scalar || scalar->kind == Kind::Opaque)
    throw_not_numeric(tensor.scalar_type(), "the dtype of ", name);
  return *scalar;
}

// For complex values that are to be stored as `dtype`.
void warn_if_real(c10::ScalarType dtype);

// False where it cannot be known.
inline bool is_equal(const c10::SymInt& a, const c10::SymInt& b) {
  if (!a.is_heap_allocated() && !b.is_heap_allocated())
    return a.as_int_unchecked() == b.as_int_unchecked();
  return TORCH_GUARD_OR_FALSE(a.sym_eq(b));
}

inline bool is_one(const c10::SymInt& size) { return is_equal(size, 1); }

inline bool are_same(c10::SymIntArrayRef a, c10::SymIntArrayRef b) {
  return std::ranges::equal(a, b, is_equal);
}

// True where it cannot be known, and then the compiled program will assert it.
inline bool can_be_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return is_equal(a, b) || a.sym_eq(b).expect_true(__FILE__, __LINE__);
}

bool broadcasts(const Tensor& dst, const Tensor& src);
// Throws unless it does.
void check_shapes(const Tensor& dst, const Tensor& src);

// The shape that several tensors broadcast to.
class Broadcast {
 public:
  Broadcast() = default;
  Broadcast(const Broadcast&) = delete;

  void add(const Tensor& tensor, const char* name) {
    if (added_.empty()) {
      sizes_ = tensor.sym_sizes();
    } else if (!are_same(tensor.sym_sizes(), sizes_)) {
      widen(tensor.sym_sizes(), name);
    }
    added_.push_back({&tensor, name});
  }

  c10::SymIntArrayRef sizes() const { return sizes_; }
  // The first of the tensors that has that shape, or else the first.
  const Tensor& model() const {
    for (const auto& [tensor, name] : added_) {
      if (are_same(tensor->sym_sizes(), sizes_)) return *tensor;
    }
    return *added_[0].tensor;
  }

 private:
  struct Added {
    const Tensor* tensor;
    const char* name;
  };

  void widen(c10::SymIntArrayRef own, const char* name);

  c10::SmallVector<Added, 4> added_;
  c10::SymIntArrayRef sizes_;  // the first tensor's, until they have to be widened
  SymSizes widened_;
};

// Of a tensor that is not empty. Throws if it reaches past its storage.
void check_storage(const Tensor& tensor, int width, const char* name);
// Whether a tensor without gaps or repeats holds its values as they are, within its storage.
bool is_plainly_stored(const c10::TensorImpl& tensor, int width);
// The same for any tensor, which must also be contiguous.
bool is_plain_run(const c10::TensorImpl& tensor, int width);

// Throws for a tensor that is expanded, and so cannot be written.
void check_not_expanded(const Tensor& dst, const char* name);
// An inference tensor has no counter. Outside inference mode this throws, ahead of the write.
void check_version_counter(const Tensor& dst);

// Inside an operator's kernel, torch has already done the layers that it then excludes.
inline bool layer_is_due(c10::DispatchKey key) {
  return !c10::impl::tls_is_dispatch_key_excluded(key);
}

}  // namespace typedcopy

// The checks of tensors and dtypes, for copies and operators alike. Each error names the argument.
// The checks of sizes also accept the symbolic sizes of torch.compile.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <string>

#include "torch/table/registry.h"

namespace typedcopy {

using SymSizes = c10::SymDimVector;

// The dtype's name in Python, such as "torch.float32". A carrier has the name of its type.
std::string dtype_name(c10::ScalarType dtype);
// The same, given what ScalarInfo::dtype calls it.
std::string dtype_name(const char* declared);

// The next two also know the types that torch lacks.
inline bool is_real_float(c10::ScalarType dtype) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(dtype)];
  return scalar ? scalar->kind == Kind::Float : c10::isFloatingType(dtype);
}
inline bool is_integer_or_bool(c10::ScalarType dtype) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(dtype)];
  if (!scalar) return c10::isIntegralType(dtype, /*includeBool=*/true);
  return scalar->kind == Kind::Integer || scalar->kind == Kind::Bool;
}

// A tensor whose dtype only carries codes, as its bytes. torch cannot even copy most carriers.
Tensor for_torch(const Tensor& tensor);

[[noreturn]] void throw_not_numeric(c10::ScalarType dtype, const char* prefix, const char* name);

// Throws unless the dtype is declared.
const ScalarInfo& declared_scalar(c10::ScalarType dtype, const char* name);
// Both overloads throw unless the dtype is declared and has numeric values.
inline const ScalarInfo& numeric_scalar(c10::ScalarType dtype, const char* name) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(dtype)];
  if (!scalar || scalar->kind == Kind::Opaque) throw_not_numeric(dtype, "", name);
  return *scalar;
}
inline const ScalarInfo& numeric_scalar(const Tensor& tensor, const char* name) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(tensor.scalar_type())];
  if (!scalar || scalar->kind == Kind::Opaque)
    throw_not_numeric(tensor.scalar_type(), "the dtype of ", name);
  return *scalar;
}

// Warns, as torch does, if storing complex values as `dtype` discards their imaginary parts.
void warn_if_real(c10::ScalarType dtype);

// Symbolic sizes count as different if their equality cannot be decided.
inline bool is_equal(const c10::SymInt& a, const c10::SymInt& b) {
  if (!a.is_heap_allocated() && !b.is_heap_allocated())
    return a.as_int_unchecked() == b.as_int_unchecked();
  return TORCH_GUARD_OR_FALSE(a.sym_eq(b));
}

inline bool is_one(const c10::SymInt& size) { return is_equal(size, 1); }

inline bool are_same(c10::SymIntArrayRef a, c10::SymIntArrayRef b) {
  return std::ranges::equal(a, b, is_equal);
}

// Symbolic sizes count as equal if that cannot be decided, and the compiled program asserts it.
inline bool can_be_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return is_equal(a, b) || a.sym_eq(b).expect_true(__FILE__, __LINE__);
}

bool broadcasts(const Tensor& dst, const Tensor& src);
// Throws unless src broadcasts to the shape of dst.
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
  // The first tensor that has the broadcast shape, or the first of all if none has it.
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

// Throws if the tensor, which must not be empty, reaches past its storage.
void check_storage(const Tensor& tensor, int width, const char* name);
// Whether a tensor has no lazy sign bits and lies within its storage. It must be known to have no
// gaps or repeats.
bool is_plainly_stored(const c10::TensorImpl& tensor, int width);
// Whether a tensor is both contiguous and plainly stored.
bool is_plain_run(const c10::TensorImpl& tensor, int width);

// Throws for a tensor that is expanded, and so cannot be written.
void check_not_expanded(const Tensor& dst, const char* name);
// Throws for an inference tensor outside inference mode, as torch does, but ahead of the write.
void check_version_counter(const Tensor& dst);

// Whether the work of a dispatch key is still ours to do. Inside an operator's implementation,
// torch has excluded the keys that it has already handled.
inline bool layer_is_due(c10::DispatchKey key) {
  return !c10::impl::tls_is_dispatch_key_excluded(key);
}

}  // namespace typedcopy

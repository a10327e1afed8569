#include "ops/arguments.h"

#include <charconv>

#include "binding/copy.h"
#include "binding/geometry.h"
#include "binding/ownership.h"
#include "binding/registry.h"
#include "ops/gradient.h"

namespace typedcopy::ops {

std::string dtype_name(c10::ScalarType dtype) {
  return "torch." + std::string(c10::getDtypeNames(dtype).first);
}

std::string spelled(const c10::Scalar& value, bool as_double) {
  if (value.type() == c10::kUInt64) return std::to_string(value.toUInt64());
  if (value.isIntegral(/*includeBool=*/true)) return std::to_string(value.toLong());
  if (value.isComplex()) return c10::str(value.toComplexDouble());
  char text[32];
  const double x = value.toDouble();
  return {text, (as_double ? std::to_chars(text, std::end(text), x)
                           : std::to_chars(text, std::end(text), float(x)))
                    .ptr};
}

const Scalar& numeric_scalar(c10::ScalarType dtype, const char* name) {
  const TypeID id = type_id(c10::kCPU, c10::kStrided, dtype);
  TORCH_CHECK_NOT_IMPLEMENTED(id != kUndeclared, name, " is ", dtype_name(dtype),
                              ", which is not among the declared scalar types");
  const Scalar& scalar = kTable.scalars[kTable.types[int(id)].scalar];
  TORCH_CHECK_NOT_IMPLEMENTED(scalar.kind != Kind::Opaque, name, " is ", dtype_name(dtype),
                              ", which is bits without a numeric value");
  return scalar;
}

c10::ScalarType computed_dtype(c10::ScalarType dtype) {
  const Scalar& scalar = numeric_scalar(dtype, "the dtype");
  if (alignment_of(scalar) >= 4) return dtype;
  return scalar.kind == Kind::Float     ? c10::kFloat
         : scalar.kind == Kind::Complex ? c10::kComplexFloat
                                        : dtype;
}

void Arguments::check(const Tensor& tensor, const char* name, Role role) const {
  const char* reason = why_foreign_thread();
  TORCH_CHECK_NOT_IMPLEMENTED(!reason, "typedcopy's kernels cannot run while ", reason);
  if (tensor.defined() && !tensors_.empty() &&
      !(role.may_be_host_scalar && tensor.is_cpu() && tensor.dim() == 0)) {
    TORCH_CHECK(tensor.device() == tensors_[0].device(), name, " is on the device ",
                tensor.device(), ", but ", names_[0], " is on ", tensors_[0].device());
  }
  reason = why_foreign(tensor);
  if (!reason && !is_dense(tensor)) reason = "a sparse tensor";
  if (!reason) reason = why_foreign(tensor.device(), c10::kStrided, tensor.scalar_type());
  TORCH_CHECK_NOT_IMPLEMENTED(!reason, "typedcopy's kernels cannot take ", name, " (", reason, ")");
  if (tensor.numel() == 0) return;
  const Element element = element_of(view_of(tensor), name);
  TORCH_CHECK(tensor.is_cpu() ||
                  is_aligned(static_cast<const char*>(tensor.const_data_ptr()), *element.scalar),
              "the elements of ", name, " are not aligned, so its device cannot address them");
}

void Arguments::add(const Tensor& tensor, const char* name, Role role) {
  check(tensor, name, role);
  if (role.broadcasts) broadcast(tensor.sizes(), name);
  tensors_.push_back(tensor);
  names_.push_back(name);
}

void Arguments::broadcast(at::IntArrayRef own, const char* name) {
  Sizes sizes = sizes_;
  if (own.size() > sizes.size()) sizes.insert(sizes.begin(), own.size() - sizes.size(), 1);
  for (size_t i = 0, at = sizes.size() - own.size(); i < own.size(); ++i, ++at) {
    if (own[i] == 1) continue;
    TORCH_CHECK(sizes[at] == 1 || sizes[at] == own[i], name, " has the shape ", own,
                ", which does not broadcast with ", at::IntArrayRef(sizes_), ", that of ",
                c10::Join(" and ", names_));
    sizes[at] = own[i];
  }
  sizes_ = sizes;
}

void Arguments::check_gradient(c10::ScalarType dtype, const Tensor& out) const {
  constexpr char kMend[] = "; detach() it, or call this under torch.no_grad()";
  TORCH_CHECK(!needs_gradient(out), "out requires grad, but a write to it is not recorded", kMend);
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (!needs_gradient(tensors_[i])) continue;
    TORCH_CHECK(!out.defined(), names_[i], " requires grad, but out= takes no gradient", kMend);
    TORCH_CHECK(c10::isFloatingType(dtype) || c10::isComplexType(dtype), names_[i],
                " requires grad, but a result of ", dtype_name(dtype), " has no gradient", kMend);
  }
}

c10::ScalarType Arguments::check_result(std::optional<c10::ScalarType> dtype, const Tensor& out,
                                        c10::ScalarType fallback) const {
  if (out.defined()) {
    check(out, "out", {});
    TORCH_CHECK(out.sizes() == at::IntArrayRef(sizes_), "out has the shape ", out.sizes(),
                ", but the result has ", at::IntArrayRef(sizes_));
    TORCH_CHECK(!dtype || *dtype == out.scalar_type(), "out has the dtype ",
                dtype_name(out.scalar_type()), ", but dtype is ", dtype_name(*dtype));
    for (int64_t i = 0; i < out.dim() && out.numel() > 0; ++i) {
      TORCH_CHECK(out.size(i) == 1 || out.stride(i) != 0,
                  "more than one element of out refers to a single memory location; clone() it");
    }
    check_version_counter(out);
    dtype = out.scalar_type();
  }
  numeric_scalar(dtype.value_or(fallback), out.defined() ? "the dtype of out" : "dtype");
  check_gradient(dtype.value_or(fallback), out);
  return dtype.value_or(fallback);
}

}  // namespace typedcopy::ops

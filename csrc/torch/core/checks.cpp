#include "torch/core/checks.h"

#include <c10/util/safe_numerics.h>

namespace typedcopy {
namespace {

size_t bytes_held(const c10::TensorImpl& tensor) {
  const c10::Storage& storage = tensor.unsafe_storage();
  return storage && storage.data() ? storage.nbytes() : 0;
}

}  // namespace

std::string dtype_name(c10::ScalarType dtype) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(dtype)];
  return scalar && scalar->carrier ? scalar->name : "torch." + called(dtype);
}

std::string dtype_name(const char* declared) {
  const auto dtype = dtype_called(declared);
  return dtype ? dtype_name(*dtype) : c10::str("torch.", declared);
}

Tensor for_torch(const Tensor& tensor) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(tensor.scalar_type())];
  return scalar && scalar->is_redefined && scalar->width == 1 && !tensor.is_floating_point()
             ? tensor.view(c10::kByte)
             : tensor;
}

const ScalarInfo& declared_scalar(c10::ScalarType dtype, const char* name) {
  const ScalarInfo* const scalar = scalars_by_dtype[int(dtype)];
  TORCH_CHECK_NOT_IMPLEMENTED(scalar, name, " is ", dtype_name(dtype),
                              ", which is not among the declared scalar types");
  return *scalar;
}

void throw_not_numeric(c10::ScalarType dtype, const char* prefix, const char* name) {
  const std::string subject = c10::str(prefix, name);
  declared_scalar(dtype, subject.c_str());
  TORCH_CHECK_NOT_IMPLEMENTED(false, subject, " is ", dtype_name(dtype),
                              ", which is bits without a numeric value");
}

void warn_if_real(c10::ScalarType dtype) {
  if (c10::isComplexType(dtype) || dtype == c10::kBool) return;
  // Not TORCH_WARN_ONCE: it holds a lock while the warning runs Python, which may switch threads.
  static std::atomic<bool> warned;
  if (!warned || c10::WarningUtils::get_warnAlways()) {
    TORCH_WARN("Casting complex values to real discards the imaginary part");
    warned = true;
  }
}

bool broadcasts(const Tensor& dst, const Tensor& src) {
  const auto to = dst.sizes(), from = src.sizes();
  bool fits = from.size() <= to.size();
  for (size_t i = 1; fits && i <= from.size(); ++i) {
    fits = from[from.size() - i] == 1 || from[from.size() - i] == to[to.size() - i];
  }
  return fits;
}

void check_shapes(const Tensor& dst, const Tensor& src) {
  TORCH_CHECK(broadcasts(dst, src), "src of shape ", src.sizes(),
              " does not broadcast to dst of shape ", dst.sizes());
}

void Broadcast::widen(c10::SymIntArrayRef own, const char* name) {
  const auto names = [&] {
    std::string joined;
    for (const Added& added : added_) joined += c10::str(joined.empty() ? "" : " and ", added.name);
    return joined;
  };
  SymSizes sizes(sizes_);
  if (own.size() > sizes.size()) sizes.insert(sizes.begin(), own.size() - sizes.size(), 1);
  for (size_t i = 0, at = sizes.size() - own.size(); i < own.size(); ++i, ++at) {
    if (is_one(own[i])) continue;
    TORCH_CHECK(is_one(sizes[at]) || can_be_equal(sizes[at], own[i]), name, " has the shape ", own,
                ", which does not broadcast with ", sizes_, ", that of ", names());
    sizes[at] = own[i];
  }
  sizes_ = widened_ = std::move(sizes);
}

// A tensor's sizes outlive `untyped_storage().resize_(0)`, which sharding libraries rely on.
void check_storage(const Tensor& tensor, int width, const char* name) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  const auto sizes = impl.sizes(), strides = impl.strides();
  uint64_t needed = impl.storage_offset() + 1;
  bool overflow = false;
  for (size_t i = 0; i < sizes.size(); ++i) {
    uint64_t reach;
    overflow |= c10::mul_overflows(uint64_t(sizes[i] - 1), uint64_t(strides[i]), &reach);
    overflow |= c10::add_overflows(needed, reach, &needed);
    TORCH_CHECK(strides[i] >= 0 || sizes[i] == 1, name, " has a negative stride");
  }
  overflow |= c10::mul_overflows(needed, uint64_t(width), &needed);
  const size_t held = bytes_held(impl);
  TORCH_CHECK(!overflow && needed <= held, name, " with sizes ", sizes, ", strides ", strides,
              " and offset ", impl.storage_offset(), " needs ", needed,
              " bytes, but its storage has ", held, "; was it freed or resized?");
}

[[gnu::flatten]] bool is_plainly_stored(const c10::TensorImpl& tensor, int width) {
  uint64_t needed;
  return !tensor.is_conj() && !tensor.is_neg() &&
         !c10::mul_overflows(uint64_t(tensor.storage_offset()) + tensor.numel(), uint64_t(width),
                             &needed) &&
         needed <= bytes_held(tensor);
}

[[gnu::flatten]] bool is_plain_run(const c10::TensorImpl& tensor, int width) {
  return tensor.is_contiguous() && is_plainly_stored(tensor, width);
}

void check_not_expanded(const Tensor& dst, const char* name) {
  const auto sizes = dst.sym_sizes(), strides = dst.sym_strides();
  for (size_t i = 0; i < sizes.size(); ++i) {
    TORCH_CHECK(!is_equal(strides[i], 0) || is_one(sizes[i]) || dst.sym_numel() == 0,
                "more than one element of ", name,
                " refers to a single memory location (dimension ", i,
                " has stride 0); clone() it first");
  }
}

void check_version_counter(const Tensor& dst) {
  c10::TensorImpl& impl = *dst.unsafeGetTensorImpl();
  if (!impl.version_counter().enabled() && layer_is_due(c10::DispatchKey::ADInplaceOrView)) {
    impl.bump_version();
  }
}

}  // namespace typedcopy

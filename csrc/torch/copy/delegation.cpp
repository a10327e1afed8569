#include "torch/copy/delegation.h"

#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "engine/core/overlap.h"
#include "torch/core/checks.h"
#include "torch/core/ownership.h"

namespace typedcopy {
namespace {

// Other devices may have no addresses, and a wrapper's memory is that of a tensor that it hides.
bool has_known_memory(const Tensor& tensor) {
  return (tensor.is_cpu() || tensor.is_cuda()) &&
         ((is_plain(tensor) && is_dense(tensor)) || tensor.is_quantized());
}

// The tensor must not be empty.
Extent extent_of(const Tensor& tensor) {
  int64_t last = 0;
  for (int64_t i = 0; i < tensor.dim(); ++i) last += (tensor.size(i) - 1) * tensor.stride(i);
  return {static_cast<const char*>(tensor.const_data_ptr()), (last + 1) * tensor.element_size()};
}

bool may_share_memory(const Tensor& a, const Tensor& b) {
  if (has_known_memory(a) && has_known_memory(b))
    return a.numel() > 0 && b.numel() > 0 && extent_of(a).meets(extent_of(b));
  if (!is_plain(a) || !is_plain(b)) return true;
  return a.has_storage() && b.has_storage() && a.is_alias_of(b);
}

// Tracing calls for staging, since the recorded program may later be given tensors that overlap.
bool is_tracing() {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer) ||
         c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::PROXY);
}

void check_not_redefined(c10::ScalarType dst, c10::ScalarType src, const char* why_delegated) {
  for (const c10::ScalarType dtype : {dst, src}) {
    const ScalarInfo* const scalar = scalars_by_dtype[int(dtype)];
    TORCH_CHECK_NOT_IMPLEMENTED(
        dst == src || !scalar || !scalar->is_redefined, "only torch can do this copy (",
        why_delegated, "), but it would take ", scalar->name, " for its own ", dtype_name(dtype));
  }
}

}  // namespace

void check_for_torch(const Tensor& tensor, const char* name) {
  if (!has_known_memory(tensor) || tensor.numel() == 0) return;
  check_storage(tensor, tensor.element_size(), name);
  TORCH_CHECK(
      tensor.scalar_type() != c10::kComplexDouble || uintptr_t(tensor.const_data_ptr()) % 16 == 0,
      "this copy is left to torch, which would crash, since the elements of ", name,
      " are not aligned");
}

void check_for_torch(const Tensor& src, const Target& target) {
  if (!has_known_memory(src)) return;
  const c10::DeviceType device = target.options.device_opt().value_or(src.device()).type();
  const bool is_read = target.copy || device != src.device().type() ||
                       target.options.dtype_opt().value_or(src.dtype()) != src.dtype() ||
                       target.memory_format != c10::MemoryFormat::Preserve;
  if (is_read && device != c10::kMeta) check_for_torch(src, "src");
}

bool needs_staging(const Tensor& dst, const Tensor& src) {
  const bool may_lose_sign = (dst.is_neg() || src.is_neg()) && dst.dtype() != src.dtype();
  return may_lose_sign || is_tracing() || (!dst.is_same(src) && may_share_memory(dst, src));
}

void copy_anywhere(const Tensor& dst, const Tensor& src, bool non_blocking) {
  const char* const reason = why_delegated(dst, src);
  if (!reason) return copy_native(dst, src, non_blocking);
  check_not_redefined(dst.scalar_type(), src.scalar_type(), reason);
  check_version_counter(dst);
  check_for_torch(dst, "dst");
  check_for_torch(src, "src");
  stats.count_delegated();
  dst.copy_(needs_staging(dst, src)
                ? src.to(dst.scalar_type(), /*non_blocking=*/false, /*copy=*/true)
                : src,
            non_blocking);
}

Tensor to_anywhere(const Tensor& src, const Target& target) {
  const char* const reason = why_delegated(src, target);
  if (!reason) return to_native(src, target);
  const auto& [options, non_blocking, copy, format] = target;
  check_not_redefined(options.dtype_opt().value_or(src.dtype()).toScalarType(), src.scalar_type(),
                      reason);
  check_for_torch(src, target);
  stats.count_delegated();
  Tensor result = src.to(options.pinned_memory(std::nullopt), non_blocking, copy, format);
  if (format != c10::MemoryFormat::Preserve && result.is_same(src)) result = src.contiguous(format);
  return options.pinned_memory() ? result.pin_memory() : result;
}

}  // namespace typedcopy

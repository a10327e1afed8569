#include "torch/copy/copy.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "torch/copy/autograd.h"
#include "torch/core/checks.h"
#include "torch/core/geometry.h"
#include "torch/core/ownership.h"
#include "torch/table/audit.h"
#include "torch/table/registry.h"

namespace typedcopy {
namespace {

using c10::DispatchKey;

// Checks the shapes, and warns if an imaginary part is lost. Returns false if there is nothing to
// copy, in which case the types do not matter.
bool check_elements(const Tensor& dst, const Tensor& src) {
  if (!is_dense(dst) || !is_dense(src)) return true;
  check_shapes(dst, src);
  if (dst.numel() == 0) return false;
  if (src.is_complex()) warn_if_real(dst.scalar_type());
  return true;
}

c10::Device resolved_device(const Tensor& src, const c10::TensorOptions& options) {
  if (!options.has_device()) return src.device();
  const c10::Device device = options.device();
  if (device.is_cpu() || device.has_index()) return device;
  return c10::impl::VirtualGuardImpl(device.type()).getDevice();
}

// Stricter than torch: a tensor that only resembles the memory format, such as a transpose, fails.
bool has_format(const Tensor& src, c10::MemoryFormat format) {
  return format == c10::MemoryFormat::Preserve ||
         (src.suggest_memory_format() == format && src.is_contiguous(format));
}

// Pageable CPU memory is allocated directly, since the dispatcher would double the time.
Tensor allocate_like(const Tensor& src, c10::TensorOptions options, c10::MemoryFormat format) {
  const bool is_pageable = options.device().is_cpu() && !options.pinned_memory();
  const c10::ScalarType dtype = options.dtype().toScalarType();
  if (format != c10::MemoryFormat::Preserve) {
    if (!is_pageable) return at::empty(src.sizes(), options, format);
    return at::detail::empty_cpu(src.sizes(), dtype, /*pin_memory=*/false, format);
  }
  const auto with_strides = [&](at::IntArrayRef strides) -> Tensor {
    if (!is_pageable) return at::empty_strided(src.sizes(), strides, options);
    return at::detail::empty_strided_cpu(src.sizes(), strides, dtype);
  };
  if (src.is_non_overlapping_and_dense()) return with_strides(src.strides());
  return with_strides(at::infer_dense_strides(src.sizes(), src.strides()));
}

// Our own operators cannot delegate a whole call, so they use this for a cast in which we differ
// from torch. It runs on the host, since a device's aten::copy_ may lead back to our table.
Tensor cast_on_host_by_torch(const Tensor& src, c10::ScalarType dtype) {
  const c10::NoGradGuard no_grad;
  const Tensor plain = at::empty(src.sizes(), src.options().device(c10::kCPU));
  copy_values(plain, src, /*non_blocking=*/false);
  stats.count_delegated();
  Tensor result = at::empty(src.sizes(), c10::TensorOptions(dtype));
  return at::native::copy_(result, plain);
}

}  // namespace

bool records_gradient(const Tensor& dst, const Tensor& src) {
  const bool is_due = (dst.requires_grad() || src.requires_grad()) && c10::GradMode::is_enabled() &&
                      layer_is_due(DispatchKey::AutogradFunctionality);
  if (!is_due) return false;
  if (dst.is_floating_point() || dst.is_complex()) return true;
  TORCH_CHECK(!is_real_float(dst.scalar_type()), "src requires grad, but torch cannot give one to ",
              dtype_name(dst.scalar_type()), "; use fake_quantize, or detach() it");
  return false;
}

void check_copy(const Tensor& dst, const Tensor& src) {
  check_version_counter(dst);
  if (records_gradient(dst, src)) check_gradient(dst);
  if (!check_elements(dst, src)) return;
  if (!has_arm(dst, src)) throw_no_copy(dst, src);
  const auto is_run = [](const Tensor& t) {
    return is_plain_run(*t.unsafeGetTensorImpl(), t.itemsize());
  };
  if (!is_run(dst) || !is_run(src)) inspect(view_of(dst), view_of(src));
}

void copy_values(const Tensor& dst, const Tensor& src, bool non_blocking) {
  if (!check_elements(dst, src)) return;
  if (differs_from_torch(dst.scalar_type(), src.scalar_type())) [[unlikely]] {
    return copy_values(dst, cast_on_host_by_torch(src, dst.scalar_type()), non_blocking);
  }
  type_of(dst).s_copy_(dst, src, non_blocking);
}

void finish_copy(const Tensor& dst) {
  if (layer_is_due(DispatchKey::ADInplaceOrView)) dst.unsafeGetTensorImpl()->bump_version();
  stats.count_native();
}

void copy_native(const Tensor& dst, const Tensor& src, bool non_blocking) {
  check_version_counter(dst);
  if (records_gradient(dst, src)) {
    copy_with_gradient(dst, src, non_blocking);
    return stats.count_native();
  }
  copy_values(dst, src, non_blocking);
  finish_copy(dst);
}

const char* why_delegated(const Tensor& src, const Target& target) {
  if (const char* reason = why_delegated(src, src)) return reason;
  const c10::TensorOptions& options = target.options;
  if (options.layout() != c10::kStrided) return "a layout other than strided";
  const c10::ScalarType dtype = options.dtype_opt().value_or(src.dtype()).toScalarType();
  if (const char* reason = why_foreign(dtype, src.scalar_type())) return reason;
  return why_foreign(options.device_opt().value_or(src.device()), c10::kStrided, dtype);
}

bool is_at(const Tensor& src, const Target& target) {
  const c10::TensorOptions& options = target.options;
  return !target.copy && (!options.has_dtype() || options.dtype() == src.dtype()) &&
         resolved_device(src, options) == src.device() && has_format(src, target.memory_format) &&
         (!options.pinned_memory() || src.is_pinned());
}

Tensor copy_to(const Tensor& src, const Target& target) {
  const c10::Device device = resolved_device(src, target.options);
  const auto dtype = target.options.dtype_opt().value_or(src.dtype());
  const bool pin = target.options.pinned_memory();
  // As in torch, a download that should not block lands in pinned memory.
  const bool pin_download = target.non_blocking && device.is_cpu() && !src.is_cpu();
  const auto options = c10::TensorOptions(dtype).device(device).pinned_memory(pin || pin_download);
  Tensor result = allocate_like(src, options, target.memory_format);
  if (records_gradient(result, src)) {
    result = fill_with_gradient(result, src, target.non_blocking);
  } else {
    copy_values(result, src, target.non_blocking);
  }
  stats.count_native();
  return result;
}

Tensor to_native(const Tensor& src, const Target& target) {
  if (!is_at(src, target)) return copy_to(src, target);
  stats.count_native();
  return src;
}

}  // namespace typedcopy

#include "torch/core/ownership.h"

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/variable.h>

#include "torch/core/devices.h"
#include "torch/table/audit.h"
#include "torch/table/registry.h"

namespace typedcopy {
namespace {

using c10::DispatchKey, c10::DispatchKeySet;

// The dispatch keys whose work in a copy we do ourselves, or that have none. Any other key leaves
// the copy to torch, so a key that a later release adds is safe.
constexpr DispatchKeySet kUnderstood =
    DispatchKeySet({DispatchKey::Dense, DispatchKey::Sparse, DispatchKey::SparseCsr,
                    DispatchKey::BackendSelect, DispatchKey::Conjugate, DispatchKey::Negative,
                    DispatchKey::ADInplaceOrView, DispatchKey::AutogradFunctionality,
                    DispatchKey::AutogradOther}) |
    c10::autocast_dispatch_keyset | c10::default_excluded_set;

bool understood(DispatchKeySet keys) {
  return (keys.raw_repr() & ~(kUnderstood.raw_repr() | c10::full_backend_mask)) == 0;
}

// Whether the tensor, or the one that it is a view of, ever had a tangent of forward AD. Asking
// torch for the tangent takes a lock on each, which costs a tenth of a small copy's time.
bool may_be_dual(const Tensor& tensor) {
  using torch::autograd::AutogradMeta, torch::autograd::DifferentiableViewMeta;
  const auto* meta = static_cast<AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
  if (!meta) return false;
  if (meta->fw_grad_) return true;
  const auto* view = meta->is_view_ ? static_cast<const DifferentiableViewMeta*>(meta) : nullptr;
  return view && view->has_fw_view() && may_be_dual(view->get_forward_view().base_);
}

}  // namespace

bool is_ordinary(const Tensor& tensor) {
  return understood(tensor.key_set()) && is_dense(tensor) && tensor.is_cpu() &&
         !may_be_dual(tensor) && type_id(tensor) != kUndeclared;
}

bool is_plain(const Tensor& tensor) { return understood(tensor.key_set()); }

const char* why_foreign_thread() {
  const DispatchKeySet keys = c10::impl::tls_local_dispatch_key_set().included_;
  if (understood(keys)) return nullptr;
  if (keys.has(DispatchKey::FuncTorchDynamicLayerFrontMode))
    return "a functorch transform is active";
  return "a dispatch mode or a tracer is active";
}

const char* why_foreign(const Tensor& tensor) {
  if (!tensor.defined()) return "an undefined tensor";
  if (!is_plain(tensor)) {
    if (tensor.is_quantized()) return "a quantized tensor";
    if (tensor.is_nested()) return "a nested tensor";
    if (tensor._is_zerotensor()) return "a zero tensor, which has no memory";
    return "a tensor that torch wraps or dispatches specially";
  }
  if (may_be_dual(tensor) && tensor._fw_grad(/*level=*/0).defined()) {
    return "a dual tensor of forward AD";
  }
  return tensor.is_meta() ? "a meta tensor" : nullptr;
}

const char* why_foreign(c10::Device device, c10::Layout layout, c10::ScalarType dtype) {
  const TypeID type = type_id(device.type(), layout, dtype);
  if (type == kUndeclared) return "a device, layout or dtype that is not declared";
  if (device.is_cpu() || find_primitives(kTable.types[int(type)].backend, device)) return nullptr;
  return "a device whose kernels are not available";
}

const char* why_foreign(c10::ScalarType dst, c10::ScalarType src) {
  return differs_from_torch(dst, src) ? "a cast on which this torch differs from typedcopy"
                                      : nullptr;
}

[[gnu::flatten]] const char* why_delegated(const Tensor& dst, const Tensor& src) {
  if (const char* reason = why_foreign_thread()) return reason;
  const char* const otherwise = why_foreign(dst.scalar_type(), src.scalar_type());
  if (is_ordinary(dst) && is_ordinary(src)) [[likely]]
    return otherwise;
  for (const Tensor* tensor : {&dst, &src}) {
    if (const char* reason = why_foreign(*tensor)) return reason;
    if (const char* reason = why_foreign(tensor->device(), tensor->layout(), tensor->scalar_type()))
      return reason;
  }
  const bool sparse = !is_dense(dst) && !is_dense(src);
  return sparse ? "a copy between sparse tensors" : otherwise;
}

}  // namespace typedcopy

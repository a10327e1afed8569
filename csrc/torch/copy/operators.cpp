#include "torch/copy/operators.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/copy_native.h>
#include <torch/library.h>

#include <mutex>

#include "torch/copy/delegation.h"
#include "torch/copy/scattered_options.h"
#include "torch/core/checks.h"
#include "torch/core/ownership.h"
#include "torch/table/registry.h"

namespace typedcopy {
namespace {

Tensor to_operator(const Tensor& src, c10::TensorOptions options, bool non_blocking, bool copy,
                   std::optional<c10::MemoryFormat> memory_format) {
  return to_anywhere(
      src, {options, non_blocking, copy, memory_format.value_or(c10::MemoryFormat::Preserve)});
}

static_assert(with_scattered_options<copy_anywhere> == copy_anywhere);

// Whether accelerated_copy takes a pair. It declines what torch would refuse, so that the error is
// torch's own. Modes and transforms need no check, since the dispatcher has already run them.
bool accepts(const Tensor& dst, const Tensor& src) {
  if (!is_plain(dst) || !is_plain(src) || !has_arm(dst, src)) return false;
  if (why_foreign(dst.scalar_type(), src.scalar_type())) return false;
  for (const Tensor* tensor : {&dst, &src}) {
    // torch's public functions set the negative bit only on floats wider than a byte, and its copy
    // refuses that bit on most other dtypes.
    const bool is_wide_float =
        (tensor->is_floating_point() || tensor->is_complex()) && tensor->itemsize() > 1;
    if (tensor->is_neg() && !is_wide_float) return false;
  }
  return broadcasts(dst, src) && at::has_internal_overlap(dst) != at::MemOverlap::Yes &&
         at::get_overlap_status(dst, src) != at::MemOverlapStatus::Partial;
}

// The dispatcher handles autograd and the version counter before it reaches this function.
Tensor& accelerated_copy(Tensor& dst, const Tensor& src, bool non_blocking) {
  if (dst.is_same(src)) return dst;
  if (!accepts(dst, src)) {
    stats.count_delegated();
    return at::native::copy_(dst, src, non_blocking);
  }
  copy_values(dst, src, non_blocking);
  stats.count_native();
  return dst;
}

// torch has handled autograd and the version counter before it calls aten::_copy_from.
Tensor copy_from(const Tensor& src, const Tensor& dst, bool non_blocking) {
  copy_values(dst, src, non_blocking);
  return dst;
}

// The registration is never undone, since the device's tensors may outlive any owner of it.
void register_copy_from(c10::DeviceType device) {
  const auto add = [](c10::DispatchKey key, torch::CppFunction&& kernel) {
    (new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__))
        ->impl("_copy_from", std::move(kernel));
  };
  add(c10::computeDispatchKey(c10::kFloat, c10::kStrided, c10::Device(device)),
      torch::CppFunction(copy_from));
  // torch's fallbacks would resolve the lazy sign bits with a copy, which would come back here.
  add(c10::DispatchKey::Conjugate, torch::CppFunction::makeFallthrough());
  add(c10::DispatchKey::Negative, torch::CppFunction::makeFallthrough());
}

std::mutex acceleration_mutex;
int acceleration_depth = 0;
torch::Library* acceleration = nullptr;  // not destroyed at exit, when the dispatcher may be gone

}  // namespace

void register_device_copies() {
  for (size_t i = 0; i < kTable.backends.size(); ++i) {
    if (kTable.backends[i].registers_copy) register_copy_from(torch_device(Backend(i)));
  }
}

// These operators are composite, so they get their tensors before autograd, modes and transforms
// do. Whenever one of those has to see a copy, they call ATen's operators.
void register_operators() {
  [[maybe_unused]] static torch::Library* const library = [] {
    auto* m =
        new torch::Library(torch::Library::DEF, "typedcopy", std::nullopt, __FILE__, __LINE__);
    m->def(
        "to(Tensor(a) self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
        "bool? pin_memory=None, bool non_blocking=False, bool copy=False, "
        "MemoryFormat? memory_format=None) -> Tensor(a)",
        with_scattered_options<to_operator>);
    m->def("_copy(Tensor(a!) dst, Tensor src, bool non_blocking=False) -> ()",
           with_scattered_options<copy_anywhere>);
    return m;
  }();
}

void define_opaque_copy(const std::string& space) {
  auto& library =
      *new torch::Library(torch::Library::FRAGMENT, space, std::nullopt, __FILE__, __LINE__);
  library.def("_opaque_copy(Tensor(a!) dst, Tensor src, bool non_blocking) -> ()",
              {at::Tag::pt2_compliant_tag});
  library.impl("_opaque_copy", c10::DispatchKey::CompositeExplicitAutograd, copy_anywhere);
  library.impl("_opaque_copy", c10::DispatchKey::Meta, [](const Tensor&, const Tensor&, bool) {});
}

// Other threads read the dispatcher's table without a lock. They are safe because this kernel,
// like the one it replaces, is a compile-time function, which never touches its functor: whichever
// mix of the two entries a thread reads, it calls one of the two functions.
void enter_acceleration() {
  const std::lock_guard lock(acceleration_mutex);
  if (acceleration_depth == 0) {
    auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten",
                                                    c10::DispatchKey::CPU, __FILE__, __LINE__);
    library->impl("copy_", TORCH_FN(accelerated_copy));
    acceleration = library.release();
  }
  ++acceleration_depth;
}

void leave_acceleration() {
  const std::lock_guard lock(acceleration_mutex);
  TORCH_CHECK(acceleration_depth > 0, "accelerate() was left more often than it was entered");
  if (--acceleration_depth == 0) delete std::exchange(acceleration, nullptr);
}

}  // namespace typedcopy

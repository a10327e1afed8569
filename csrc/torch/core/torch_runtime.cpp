#include "torch/core/torch_runtime.h"

#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <pthread.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "engine/cpu/float_mode.h"
#include "engine/cpu/pages.h"
#include "torch/core/checks.h"
#include "torch/core/ownership.h"
#include "torch/table/audit.h"
#include "torch/table/registry.h"

namespace typedcopy {
namespace {

// Linux marks a process that has forked and not run a new program since. In its status, the flags
// are the seventh field after the name.
bool was_forked_before_loading() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  for (int i = 0; i < 6; ++i) fields >> status;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

bool is_forked = was_forked_before_loading();
[[maybe_unused]] const int watches_forks = pthread_atfork({}, {}, [] { is_forked = true; });

c10::ScalarType dtype_with(Kind kind, int width, bool is_signed) {
  if (kind == Kind::Float) return width == 4 ? c10::kFloat : c10::kDouble;
  if (kind == Kind::Complex) return c10::kComplexFloat;
  if (width == 1) return is_signed ? c10::kChar : c10::kByte;
  return is_signed ? c10::kLong : c10::kUInt64;
}

Tensor tensor_over(const Array& array, c10::Device device) {
  const auto options = c10::TensorOptions(*torch_dtype(array.scalar())).device(device);
  const at::IntArrayRef sizes(array.sizes.data(), array.sizes.size());
  Tensor tensor = at::for_blob(array.data, sizes)
                      .strides(at::IntArrayRef(array.strides.data(), array.strides.size()))
                      .options(options)
                      .target_device(device)
                      .make_tensor();
  tensor._set_neg(array.stored.negated);
  tensor._set_conj(array.stored.conjugated);
  return tensor;
}

}  // namespace

TorchRuntime::TorchRuntime(const Tensor& any) {
  if (any.is_cpu()) return;
  guard_.reset_device(any.device());
  port_.emplace(view_of(any));
  device_.emplace(Device{port_->backend, port_->queue});
}

TorchRuntime::TorchRuntime(c10::Device device, const device::Primitives& primitives)
    : guard_(device),
      port_(std::in_place, device, primitives),
      device_(Device{primitives, port_->queue}) {}

const cpu::Machine& TorchRuntime::machine() const { return typedcopy::machine(); }

const ScalarInfo& TorchRuntime::find_scalar(Kind kind, int width, bool is_signed) const {
  return numeric_scalar(dtype_with(kind, width, is_signed), "the dtype that this computes in");
}

TorchCastRules TorchRuntime::cast_rules(const ScalarInfo& dst) const { return cast_rules_of(dst); }

bool TorchRuntime::trusts(const ScalarInfo& dst, const ScalarInfo& src) const {
  return !differs_from_torch(*torch_dtype(dst), *torch_dtype(src));
}

void TorchRuntime::copy_elsewhere(const Array& dst, const Array& src) const {
  const c10::Device where = port_ ? port_->device : c10::kCPU;
  stats.count_delegated();
  tensor_over(dst, where).copy_(tensor_over(src, where));
}

Memory TorchRuntime::allocate(int64_t bytes) const {
  if (port_) {
    const auto owner = std::make_shared<Tensor>(port_->allocate(bytes));
    return {owner, bytes_of(*owner)};
  }
  const auto owner = std::make_shared<c10::DataPtr>(c10::GetDefaultCPUAllocator()->allocate(bytes));
  char* const data = static_cast<char*>(owner->get());
  if (cpu::is_untouched(data, bytes)) cpu::ask_for_huge_pages(data, bytes);
  return {owner, data};
}

void TorchRuntime::download(void* dst, const char* src, int64_t bytes) const {
  TORCH_CHECK(!port_->is_capturing(), "while a graph is captured, nothing can wait for the device");
  port_->backend.download(dst, src, bytes, port_->queue);
  port_->stream.synchronize();
}

// OpenMP keeps workers for each thread that has used any. A forked child has none of them, so the
// thread that forked, which is the child's main thread, would wait for them for ever.
int TorchRuntime::threads() const {
  return is_forked && gettid() == getpid() ? 1 : at::get_num_threads();
}

void TorchRuntime::in_parallel(int64_t tasks, int64_t least, const Tasks& run) const {
  if (threads() == 1) return run(0, tasks);
  const cpu::FloatMode mode;
  at::parallel_for(0, tasks, least,
                   [&](int64_t first, int64_t last) { mode.apply_to([&] { run(first, last); }); });
}

}  // namespace typedcopy

// The engine's runtime, made of torch's types, threads, allocators and streams.
#pragma once

#include <c10/core/DeviceGuard.h>

#include "engine/core/runtime.h"
#include "torch/core/port.h"

namespace typedcopy {

// Runs work on the host, or on a tensor's device and its current stream. That device is the current
// one for as long as the runtime lives.
class TorchRuntime : public Runtime {
 public:
  TorchRuntime() = default;
  explicit TorchRuntime(const Tensor& any);
  TorchRuntime(c10::Device device, const device::Primitives& primitives);

  const cpu::Machine& machine() const override;
  const Device* device() const override { return device_ ? &*device_ : nullptr; }
  const ScalarInfo& find_scalar(Kind kind, int width, bool is_signed) const override;
  TorchCastRules cast_rules(const ScalarInfo& dst) const override;
  bool trusts(const ScalarInfo& dst, const ScalarInfo& src) const override;
  void copy_elsewhere(const Array& dst, const Array& src) const override;
  Memory allocate(int64_t bytes) const override;
  void download(void* dst, const char* src, int64_t bytes) const override;
  int threads() const override;
  // Each thread works in the caller's float mode.
  void in_parallel(int64_t tasks, int64_t least, const Tasks& run) const override;

 private:
  c10::OptionalDeviceGuard guard_;
  std::optional<Port> port_;
  std::optional<Device> device_;
};

}  // namespace typedcopy

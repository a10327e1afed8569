// Where a device's work goes.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "torch/core/devices.h"

namespace typedcopy {

// One tensor's device, with torch's current stream on it.
struct Port {
  explicit Port(View view)
      : Port(view.tensor.device(), require(view.backend, view.tensor.device())) {}
  Port(c10::Device device, const device::Primitives& primitives)
      : device(device),
        stream(c10::impl::VirtualGuardImpl(device.type()).getStream(device)),
        queue{device.index(), stream.native_handle()},
        backend(primitives) {}

  static const device::Primitives& require(Backend backend, c10::Device device) {
    const device::Primitives* primitives = find_primitives(backend, device);
    TORCH_CHECK(primitives, "the kernels of the backend ", kTable.backends[int(backend)].name,
                " are not available");
    return *primitives;
  }

  // The buffer may be freed while work is queued: the allocator reuses it only after that work.
  Tensor allocate(int64_t bytes) const {
    return at::empty({bytes}, c10::TensorOptions(c10::kByte).device(device));
  }

  // Keeps pinned memory from being reused until the stream has done its queued work. Returns false
  // for memory that torch's allocator does not know, such as a registered buffer.
  bool keep_alive(const c10::DataPtr& pinned) const {
    return at::getHostAllocator(device.type())
        ->record_event(pinned.get(), pinned.get_context(), stream);
  }

  bool is_capturing() const {
    const c10::DeviceGuard guard(device);
    return backend.is_capturing(queue);
  }

  void wait_for(const Port& other) const {
    c10::Event event(device.type());
    event.record(other.stream);
    event.block(stream);
  }

  c10::Device device;
  c10::Stream stream;
  device::Queue queue;
  const device::Primitives& backend;
};

inline char* bytes_of(const Tensor& tensor) {
  return static_cast<char*>(tensor.mutable_data_ptr());
}

}  // namespace typedcopy

// Where a device's work goes.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "torch/table/devices.h"

namespace typedcopy {

// One tensor's device, with torch's current stream on it.
struct Port {
  explicit Port(View view)
      : device(view.tensor.device()),
        stream(c10::impl::VirtualGuardImpl(device.type()).getStream(device)),
        queue{device.index(), stream.native_handle()},
        backend(require(view)) {}

  static const device::Primitives& require(View view) {
    const device::Primitives* primitives = find_primitives(view.backend, view.tensor.device());
    TORCH_CHECK(primitives, "the kernels of the backend ", kTable.backends[int(view.backend)].name,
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

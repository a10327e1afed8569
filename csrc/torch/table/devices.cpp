#include "torch/table/devices.h"

#include <c10/core/DeviceGuard.h>

namespace typedcopy {
namespace {

Libraries* device_libraries;

}  // namespace

void initialize_devices(Locator locate) {
  device_libraries = new Libraries(std::move(locate), device::kEntryPoint);
}

const device::Primitives* find_primitives(Backend backend, c10::Device device) {
  const auto check = [&](const void* primitives) {
    const c10::DeviceGuard guard(device);
    static_cast<const device::Primitives*>(primitives)->check();
  };
  return static_cast<const device::Primitives*>(device_libraries->find(backend, check));
}

}  // namespace typedcopy

// The kernels and primitives of the device backends.
#pragma once

#include <c10/core/Device.h>

#include "device/primitives.h"
#include "torch/table/libraries.h"

namespace typedcopy {

void initialize_devices(Locator locate);

// Returns null if the backend has no library of kernels, or one that cannot run.
const device::Primitives* find_primitives(Backend backend, c10::Device device);

}  // namespace typedcopy

// The kernels and primitives of the device backends.
#pragma once

#include <c10/core/Device.h>

#include "device/primitives.h"
#include "torch/table/libraries.h"

namespace typedcopy {

void initialize_devices(Locator locate);

// Null if the backend's kernels cannot be had.
const device::Primitives* find_primitives(Backend backend, c10::Device device);

}  // namespace typedcopy

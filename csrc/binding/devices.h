// The libraries of the device backends, each loaded at its first use.
#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <string>

#include "binding/table.h"
#include "device/primitives.h"

namespace typedcopy {

// Gives the path of a backend's library, building it if need be, or "" if there is none. It is
// called again, with the problem, for a library that would not run.
using Locator = std::function<std::string(const char* backend, const char* problem)>;

// Also registers aten::_copy_from for the backends that ask for it.
void initialize_devices(Locator locate);

// Null if the backend's kernels cannot be had.
const device::Primitives* find_primitives(Backend backend, c10::Device device);

}  // namespace typedcopy

// The libraries of the device backends, each of which is checked on a device before it serves it.
#pragma once

#include <c10/core/Device.h>

#include "device/primitives.h"
#include "engine/self_check/trials.h"
#include "torch/table/libraries.h"

namespace typedcopy {

// Gives the path of the file that records that a part of a library has passed its check on a
// device, or "" if a pass cannot be recorded.
using PassFile = std::function<std::string(const char* library, const char* part, c10::Device)>;

void initialize_devices(Locator locate, PassFile pass_file = {});

// Returns null if the backend has no library of kernels, or one that cannot run on the device or
// is wrong there. The locator is told of that once.
const device::Primitives* find_primitives(Backend backend, c10::Device device);

// The same check for one block format or declared kernel, which `subject` points to in its library.
// It throws if that is wrong on the device.
void require_pass(Backend backend, c10::Device device, const void* subject, const char* name,
                  c10::function_ref<void(self_check::Trials&)> check);

}  // namespace typedcopy

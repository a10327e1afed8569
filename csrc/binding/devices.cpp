#include "binding/devices.h"

#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>
#include <torch/library.h>

#include <atomic>

#include "binding/copy.h"
#include "binding/registry.h"

namespace typedcopy {
namespace {

struct Library {
  std::atomic<const device::Primitives*> primitives;
  std::atomic<bool> missing;
};

Locator locator;
Library libraries[c10::COMPILE_TIME_MAX_DEVICE_TYPES];  // no two backends share a device type

const device::Primitives* open_library(const char* backend, c10::Device device) {
  const std::string path = locator(backend, nullptr);
  if (path.empty()) return nullptr;
  try {
    void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    TORCH_CHECK(library, dlerror());
    const auto entry =
        reinterpret_cast<const device::Primitives* (*)()>(dlsym(library, device::kEntryPoint));
    const c10::DeviceGuard guard(device);
    entry()->check();
    return entry();
  } catch (const c10::Error& error) {
    locator(backend, error.what_without_backtrace());
  } catch (const std::exception& error) {
    locator(backend, error.what());
  }
  return nullptr;
}

// torch has done autograd and the version counter by the time that it gets here.
Tensor copy_from(const Tensor& src, const Tensor& dst, bool non_blocking) {
  copy_values(dst, src, non_blocking);
  return dst;
}

// For good: tensors of the device may outlive anything that could own the registration.
void register_copy_from(c10::DeviceType device) {
  const auto add = [](c10::DispatchKey key, torch::CppFunction&& kernel) {
    (new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__))
        ->impl("_copy_from", std::move(kernel));
  };
  add(c10::computeDispatchKey(c10::kFloat, c10::kStrided, c10::Device(device)),
      torch::CppFunction(copy_from));
  // The fallbacks would resolve these bits with a copy, which would come back here.
  add(c10::DispatchKey::Conjugate, torch::CppFunction::makeFallthrough());
  add(c10::DispatchKey::Negative, torch::CppFunction::makeFallthrough());
}

}  // namespace

void initialize_devices(Locator locate) {
  locator = std::move(locate);
  static const bool registered = [] {
    for (size_t i = 0; i < kTable.backends.size(); ++i) {
      if (kTable.backends[i].registers_copy) register_copy_from(torch_device(Backend(i)));
    }
    return true;
  }();
  static_cast<void>(registered);
}

// No lock, which would have to be held while waiting for the GIL: loading twice does no harm.
const device::Primitives* find_primitives(Backend backend, c10::Device device) {
  Library& library = libraries[int(backend)];
  if (!library.primitives && !library.missing) {
    library.primitives = open_library(kTable.backends[int(backend)].name, device);
    library.missing = !library.primitives;
  }
  return library.primitives;
}

}  // namespace typedcopy

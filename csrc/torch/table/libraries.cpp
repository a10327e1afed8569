#include "torch/table/libraries.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>

#include <algorithm>

namespace typedcopy {

Backend host_backend() {
  const auto is_host = [](const BackendInfo& backend) {
    return backend.device == std::string_view("cpu");
  };
  static const Backend host{
      uint8_t(std::ranges::find_if(kTable.backends, is_host) - kTable.backends.begin())};
  return host;
}

// This takes no lock, since it would be held while waiting for the GIL. Loading twice does no harm.
const void* Libraries::find(Backend backend, c10::function_ref<void(const void*)> check) {
  Slot& slot = slots_[int(backend)];
  if (!slot.is_known) {
    slot.contents = open(kTable.backends[int(backend)].name, check);
    slot.is_known = true;
  }
  return slot.contents;
}

const void* Libraries::open(const char* backend, c10::function_ref<void(const void*)> check) const {
  const std::string path = locate_(backend, nullptr);
  if (path.empty()) return nullptr;
  try {
    void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    TORCH_CHECK(library, dlerror());
    void* const entry_point = dlsym(library, entry_point_);
    TORCH_CHECK(entry_point, path, " has no function ", entry_point_);
    const void* const contents = reinterpret_cast<const void* (*)()>(entry_point)();
    if (check) check(contents);
    return contents;
  } catch (const c10::Error& error) {
    locate_(backend, error.what_without_backtrace());
  } catch (const std::exception& error) {
    locate_(backend, error.what());
  }
  return nullptr;
}

}  // namespace typedcopy

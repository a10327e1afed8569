#include "torch/table/libraries.h"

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
const void* Libraries::find(Backend backend) {
  Slot& slot = slots_[int(backend)];
  if (!slot.is_known) {
    slot.contents = open(backend);
    slot.is_known = true;
  }
  return slot.contents;
}

void Libraries::report(Backend backend, const char* problem) const {
  locate_(kTable.backends[int(backend)].name, problem);
}

const void* Libraries::open(Backend backend) const {
  const std::string path = locate_(kTable.backends[int(backend)].name, nullptr);
  if (path.empty()) return nullptr;
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* const entry_point = library ? dlsym(library, entry_point_) : nullptr;
  if (entry_point) return reinterpret_cast<const void* (*)()>(entry_point)();
  report(backend, std::string(dlerror()).c_str());
  return nullptr;
}

}  // namespace typedcopy

// In a program without Python, this does what importing typedcopy does.
#include <c10/util/CallOnce.h>
#include <dlfcn.h>

#include <filesystem>

#include "torch/copy/operators.h"
#include "torch/core/devices.h"
#include "torch/table/audit.h"
#include "torch/table/registry.h"

namespace typedcopy::detail {
namespace {

// The kernels of libtable.so for CUDA are in libtable.CUDA.so, in the same folder.
std::string locate(const char* backend, const char* problem) {
  if (problem) {
    TORCH_WARN("typedcopy leaves ", backend, " copies to torch, as ", problem);
    return "";
  }
  Dl_info self;
  dladdr(reinterpret_cast<const void*>(locate), &self);
  return std::filesystem::path(self.dli_fname).replace_extension(c10::str(backend, ".so"));
}

}  // namespace

// typedcopy/typedcopy.h calls this before it first looks up an operator.
[[gnu::visibility("default")]] void start() {
  static c10::once_flag once;
  c10::call_once(once, [] {
    initialize_registry();
    initialize_devices(locate);
    // Any libtorch may have been linked, so each cast is compared with it.
    for (const auto& [dst, src] : audit()) {
      TORCH_WARN("this libtorch casts ", src->name, " to ", dst->name,
                 " otherwise than typedcopy does, so that cast is left to it");
    }
    register_device_copies();
    register_operators();
  });
}

}  // namespace typedcopy::detail

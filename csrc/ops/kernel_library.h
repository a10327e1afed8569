// The libraries of one set of declared kernels, and the checks that both kinds of kernel share.
#pragma once

#include <atomic>
#include <functional>

#include "core/declared.h"
#include "ops/arguments.h"

namespace typedcopy::ops {

// It lives as long as the process, since autograd's graph points into what it has loaded.
class KernelLibrary {
 public:
  // Gives the path of a backend's library, building it if need be.
  using Locator = std::function<std::string(const char* backend)>;

  explicit KernelLibrary(Locator locate) : locate_(std::move(locate)) {}

  // Any backend's has the description; each has only its own functions.
  const kernels::Kernel& find(std::string_view name, Backend backend);
  const kernels::Kernel& describe(std::string_view name);

 private:
  Locator locate_;
  std::atomic<const kernels::Kernel* const*> loaded_[c10::COMPILE_TIME_MAX_DEVICE_TYPES] = {};
};

// A call whose inputs have one device and one dtype, for which the kernel is declared.
struct KernelCall {
  const kernels::Kernel* kernel;
  int type;  // among the kernel's
  c10::ScalarType stored, computed;
  Parameters scalars;

  const kernels::Function& function(const kernels::Code& code) const { return code.by_type[type]; }
};

// Optional inputs may be undefined. `arguments` receives the others.
KernelCall check_call(KernelLibrary& library, std::string_view name, const Tensors& inputs,
                      c10::ArrayRef<c10::Scalar> scalars, Arguments& arguments);

}  // namespace typedcopy::ops

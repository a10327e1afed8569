// Runs maps, folds and bodies where their tensors are: on torch's threads, or on a device's stream.
#pragma once

#include <c10/core/DeviceGuard.h>

#include "binding/port.h"
#include "core/declared.h"
#include "core/fused.h"
#include "ops/mapping.h"
#include "ops/results.h"

namespace typedcopy::ops {

// Each function may reorder and merge the dimensions of the map that it is given.
class Executor {
 public:
  explicit Executor(const Tensor& any);

  bool is_host() const { return !port_; }

  // `declared` is the type that the function was made for.
  void map(const kernels::Function& function, const Scalar& declared, Map& map) const;

  template <class Function>
  void fused(Map& map, const fused::Rule& rule = {}) const {
    map.parameters.set(rule);
    run_fused(fused::kIndexOf<Function>, map);
  }

  // dst must be stored as it is seen.
  void fold(Fold fold, Map& map, device::FoldLaunch launch = {}) const;

  void body(const kernels::Function& function, const Body& body, int64_t points) const;

 private:
  void run_fused(int function, Map& map) const;

  c10::OptionalDeviceGuard guard_;
  std::optional<Port> port_;
};

// A new tensor of zeros: see `allocate`.
Tensor zeros(at::IntArrayRef sizes, c10::ScalarType dtype, const Tensor& model,
             c10::MemoryFormat format = c10::MemoryFormat::Preserve);

}  // namespace typedcopy::ops

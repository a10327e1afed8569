// Gathers many copies, each within one device, into few launches.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "device/primitives.h"
#include "torch/table/table.h"

namespace typedcopy {

// The copies must have passed check_copy, and be independent of one another.
class Batches {
 public:
  // Returns false, and adds nothing, for a copy that cannot be batched, such as one that is not a
  // single run within one device. dst must last until the launch.
  bool add(const Tensor& dst, const Tensor& src);
  void launch() const;

 private:
  struct Batch {
    const Tensor* first;
    Cast cast;
    std::vector<device::Run> runs;
  };

  std::vector<Batch> batches_;  // one for each device and cast
};

}  // namespace typedcopy

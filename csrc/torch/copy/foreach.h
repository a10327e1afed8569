// Many copies in one call.
#pragma once

#include <span>

#include "torch/table/table.h"

namespace typedcopy {

struct Job {
  const Tensor* dst;
  const Tensor* src;
};

// The result is that of copying the pairs in order. Each pair must have passed check_copy, and none
// may be one that why_delegated leaves to torch.
void foreach_copy_native(std::span<const Job> jobs, bool non_blocking);

}  // namespace typedcopy

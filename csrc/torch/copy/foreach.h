// Many copies in one call.
#pragma once

#include <span>

#include "torch/table/table.h"

namespace typedcopy {

struct Job {
  const Tensor* dst;
  const Tensor* src;
};

// For pairs that are ours and have passed check_copy. The result is that of copying them in order.
void foreach_copy_native(std::span<const Job> jobs, bool non_blocking);

}  // namespace typedcopy

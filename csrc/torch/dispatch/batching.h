// Operators under vmap.
#pragma once

#include "torch/dispatch/operator.h"

namespace typedcopy::ops {

// Takes off the innermost level of vmap, and calls the operator as its Batching says.
Tensors run_batched(const Operator& op, const std::vector<IValue>& values);

}  // namespace typedcopy::ops

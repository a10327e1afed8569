// One autograd node for all operators.
#pragma once

#include "torch/dispatch/operator.h"

namespace typedcopy::ops {

// Runs `forward`, and makes the operator's `backward` the history of its results.
Tensors record(const Operator& op, Values values, const Call& call,
               c10::function_ref<Tensors()> forward);

// Throws for a dual tensor of forward AD, whose tangent would otherwise be silently dropped.
void refuse_forward_gradients(Arguments arguments);

}  // namespace typedcopy::ops

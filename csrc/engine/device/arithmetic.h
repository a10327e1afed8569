// The kernels that compute, in every device library: see Primitives.
#pragma once

#include "engine/device/primitives.h"

namespace typedcopy::device {

void launch_fused(int function, const Map& map, Queue queue);
void launch_fold(const FoldPlan& plan, Queue queue);

}  // namespace typedcopy::device

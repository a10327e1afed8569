// Which CPU kernel serves a fused cast or a fold.
#pragma once

#include "engine/cpu/map/plan.h"
#include "engine/map/fold.h"

namespace typedcopy::cpu {

// For a simplified map, and the function at that index of fused::Functions. If a kernel takes an
// operand as it is stored, the map is changed to say so.
MapFunction choose_fused(const Machine& machine, int function, Map& map);

// The same for a fold.
MapFunction choose_fold(const Machine& machine, Fold fold, Map& map);

}  // namespace typedcopy::cpu

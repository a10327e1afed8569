// Which CPU kernel serves a fused cast or a fold.
#pragma once

#include "engine/cpu/map/plan.h"
#include "engine/map/fold.h"

namespace typedcopy::cpu {

// Chooses the kernel for a simplified map, where `function` is an index into fused::Functions. If
// the kernel takes an operand as it is stored, the map is changed to say so.
MapFunction choose_fused(const Machine& machine, int function, Map& map);

// Chooses the kernel for a fold, and changes the map as choose_fused does.
MapFunction choose_fold(const Machine& machine, Fold fold, Map& map);

}  // namespace typedcopy::cpu

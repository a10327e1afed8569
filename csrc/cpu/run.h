// Executes a plan.
#pragma once

#include "cpu/plan.h"

namespace typedcopy::cpu {

// Runs tiles [first, last). Unless the tiling is `ordered`, threads may run separate ranges at
// once. dst and src must not overlap.
void run(const Machine& machine, const Plan& plan, char* dst, const char* src, int64_t first,
         int64_t last);

}  // namespace typedcopy::cpu

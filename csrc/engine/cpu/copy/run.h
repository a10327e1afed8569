// Executes a copy plan.
#pragma once

#include "engine/cpu/copy/plan.h"

namespace typedcopy::cpu {

// Runs tiles [first, last). Unless the tiling is `ordered`, threads may run separate ranges at
// once. dst and src must not overlap.
void run(const Machine& machine, const CopyPlan& plan, char* dst, const char* src, int64_t first,
         int64_t last);

// Runs a contiguous copy that has no lazy sign bits and fits the cache, without making a plan.
inline void run_short(const Machine& machine, char* dst, const char* src, int64_t count,
                      const Cast& cast) {
  Kernel kernel = machine.kernel_for(cast);
  if (!kernel) kernel = machine.moves_of(cast.dst.width()).rows;
  const Extras extras{cast.cast_rules};
  kernel({dst, src, 1, count, {}, {}, &extras});
}

}  // namespace typedcopy::cpu

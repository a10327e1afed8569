// Maps so small that planning them would take longer than running them does.
#pragma once

#include <span>

#include "engine/cpu/map/strip.h"

namespace typedcopy::cpu {

// Runs a simplified map as a single strip, if it is small and each operand either has the type and
// layout that the kernel takes or is one repeated value. Otherwise it only returns false.
bool run_if_short(const Map& map, StripKernel kernel);

// Runs a single strip without a Map. Each operand must be an aligned run of `count` elements of
// `width` bytes, of the type that the kernel takes. dst comes first.
void run_on_runs(StripKernel kernel, std::span<char* const> operands, int width, int64_t count,
                 const Parameters& parameters);

}  // namespace typedcopy::cpu

// Maps so small that planning them would take longer than running them does.
#pragma once

#include <span>

#include "engine/cpu/map/strip.h"

namespace typedcopy::cpu {

// Runs a simplified map as a single strip, if it is small and each operand either lies as the
// kernel wants it or is one repeated value. False if it has done nothing.
bool run_if_short(const Map& map, StripKernel kernel);

// The same without a Map, for operands that are each an aligned run of `count` elements of one
// width, as the kernel wants them. dst comes first.
void run_on_runs(StripKernel kernel, std::span<char* const> operands, int width, int64_t count,
                 const Parameters& parameters, TorchCastRules cast_rules);

}  // namespace typedcopy::cpu

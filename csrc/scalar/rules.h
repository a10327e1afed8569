// What the range and the precision of a destination mean for a fused cast.
#pragma once

#include "scalar/fused.h"
#include "scalar/range.h"

namespace typedcopy {

enum class Overflow { Torch, Saturate, Raise };
enum class Rounding { Torch, Nearest, Stochastic };

// For the functions that round onto dst's grid and, if `saturates`, clamp to its finite range.
fused::Rule rounding_rule(const ScalarInfo& dst, bool saturates);

// For fused::ScaleOfAmax.
fused::Rule scale_rule(const ScalarInfo& codes);

// For the functions that find the values of type T, or of an integer type, that do not fit dst.
template <class T>
fused::Rule overflow_rule(const ScalarInfo& dst, TorchCastRules cast_rules, Rounding rounding);

}  // namespace typedcopy

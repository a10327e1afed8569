// What the range and the precision of a destination mean for a fused cast.
#pragma once

#include "scalar/fused.h"
#include "scalar/range.h"

namespace typedcopy {

enum class Overflow { Torch, Saturate, Raise };
enum class Rounding { Torch, Nearest, Stochastic };

// The rule for the functions that round onto dst's grid. If `saturates`, they also clamp to
// its finite range.
fused::Rule rounding_rule(const ScalarInfo& dst, bool saturates);

// The rule for fused::ScaleOfAmax.
fused::Rule scale_rule(const ScalarInfo& codes);

// The rule for the functions that find which values, of T or an integer type, do not fit dst.
template <class T>
fused::Rule overflow_rule(const ScalarInfo& dst, TorchCastRules cast_rules, Rounding rounding);

}  // namespace typedcopy

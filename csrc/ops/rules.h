// What the range and the precision of a destination mean for a fused cast.
#pragma once

#include "core/fused.h"
#include "core/range.h"

namespace typedcopy::ops {

enum class Overflow { Torch, Saturate, Raise };
enum class Rounding { Torch, Nearest, Stochastic };

inline bool is_narrow_float(const Scalar& scalar) {
  return (scalar.kind == Kind::Float || scalar.kind == Kind::Complex) && alignment_of(scalar) < 4;
}

// For the functions that round onto dst's grid and, if `saturates`, clamp to its finite range.
fused::Rule rounding_rule(const Scalar& dst, bool saturates);

// For fused::ScaleOfPeak.
fused::Rule scale_rule(const Scalar& codes);

// For the functions that find the values of type T, or of an integer type, that do not fit dst.
template <class T>
fused::Rule overflow_rule(const Scalar& dst, Habits habits, Rounding rounding);

}  // namespace typedcopy::ops

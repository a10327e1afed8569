// The ends of a declared type's range, at run time.
#pragma once

#include <cmath>

#include "scalar/format.h"

namespace typedcopy {

inline int value_bits(const ScalarInfo& integer) { return integer.bits - integer.range.is_signed; }

inline int largest_exponent(const Range& range) {
  return int(range.largest_code >> range.mantissa_bits) - range.bias;
}

// The spacing of a float's largest values.
inline double top_spacing(const Range& range) {
  return std::ldexp(1, largest_exponent(range) - range.mantissa_bits);
}

// The largest finite value. For a 64-bit integer, it rounds up to a power of two.
inline double largest_value(const ScalarInfo& scalar) {
  if (scalar.kind == Kind::Integer) return std::ldexp(1, value_bits(scalar)) - 1;
  const uint64_t hidden_bit = uint64_t{1} << scalar.range.mantissa_bits;
  return double(hidden_bit + scalar.range.largest_code % hidden_bit) * top_spacing(scalar.range);
}

}  // namespace typedcopy

// Rounding, saturation and blocks as the documentation words them. This is slow, exact arithmetic
// that shares nothing with the engine's rules, so that it can contradict them.
#pragma once

#include "scalar/rules.h"
#include "tensor.h"

namespace typedcopy::checks {

// The least and the greatest finite value of a type.
struct Limits {
  long double low, high;

  explicit Limits(const ScalarInfo& scalar);
};

// Rounds x to a value of `to`, as if that type's range had no end. `Torch` truncates if `to` is an
// integer, and acts as `Nearest` otherwise.
long double rounded(long double x, const ScalarInfo& to, Rounding rounding, uint64_t seed = 0,
                    int64_t position = 0);

// Returns the value after rounding and saturation, which is what the plain cast to `to` then takes.
Value settled(const Value& value, const ScalarInfo& to, Overflow overflow, Rounding rounding,
              uint64_t seed, int64_t position);

// An array cut into blocks.
class Grid {
 public:
  Grid(const Shape& sizes, const Shape& lengths);

  // How many blocks there are along each dimension.
  const Shape& sizes() const { return sizes_; }
  // The reference is valid until the next call.
  const Index& block_of(const Index& element);

 private:
  Shape sizes_, lengths_;
  Index block_;
};

}  // namespace typedcopy::checks

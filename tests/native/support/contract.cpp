#include "contract.h"

#include "engine/map/scale_grid.h"

namespace typedcopy::checks {
namespace {

long double spacing(long double x, const ScalarInfo& scalar) {
  if (is_integer(scalar)) return 1;
  const Range& range = scalar.range;
  const int least_exponent = (range.mantissa_bits > 0) - range.bias;
  return std::ldexp(1.0L, std::max(std::ilogb(x), least_exponent) - range.mantissa_bits);
}

}  // namespace

Limits::Limits(const ScalarInfo& scalar) {
  if (is_integer(scalar)) {
    high = ~uint64_t{0} >> (64 - 8 * scalar.width + scalar.range.is_signed);
    low = scalar.range.is_signed ? -high - 1 : 0;
  } else {
    Value largest{&scalar};
    largest.bits.set(scalar.range.largest_code);
    high = largest.exact();
    low = scalar.range.is_signed ? -high : 0;
  }
}

long double rounded(long double x, const ScalarInfo& to, Rounding rounding, uint64_t seed,
                    int64_t position) {
  if (!std::isfinite(x)) return x;
  if (rounding == Rounding::Torch && is_integer(to)) return std::trunc(x);
  const long double step = spacing(x, to), steps = std::abs(x) / step;
  if (rounding != Rounding::Stochastic) return std::copysign(std::rint(steps) * step, x);
  const long double draw = noise_at(seed, position) * 0x1p-16L;
  const long double whole = std::floor(steps);
  return std::copysign((whole + (steps - whole >= 1 - draw)) * step, x);
}

Value settled(const Value& value, const ScalarInfo& to, Overflow overflow, Rounding rounding,
              uint64_t seed, int64_t position) {
  if (to.kind == Kind::Bool) return value;
  const long double exact = value.exact();
  long double x =
      rounding == Rounding::Torch ? exact : rounded(exact, to, rounding, seed, position);
  if (overflow == Overflow::Saturate) {
    const Limits limits(to);
    x = std::clamp(x, limits.low, limits.high);
    if (is_integer(to) && x == limits.high) return Value::of(uint64_t(x));  // too long for a double
  }
  return x == exact ? value : Value::of(double(x));
}

Grid::Grid(const Shape& sizes, const Shape& lengths) : block_{Shape(sizes.size())} {
  for (size_t i = 0; i < sizes.size(); ++i) {
    const bool is_whole = lengths[i] == kWholeDimension;
    lengths_.push_back(is_whole ? sizes[i] : lengths[i]);
    sizes_.push_back(is_whole ? 1 : ceil_div(sizes[i], lengths[i]));
  }
}

const Index& Grid::block_of(const Index& element) {
  block_.position = 0;
  for (size_t i = 0; i < sizes_.size(); ++i) {
    block_.along[i] = element.along[i] / lengths_[i];
    block_.position = block_.position * sizes_[i] + block_.along[i];
  }
  return block_;
}

}  // namespace typedcopy::checks

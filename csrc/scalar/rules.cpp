#include "scalar/rules.h"

#include <cmath>
#include <limits>

namespace typedcopy {
namespace {

// The greatest T that rounds to dst's largest value, and not beyond it.
template <class T>
T float_limit(const ScalarInfo& dst, TorchCastRules cast_rules, Rounding rounding) {
  const double largest = largest_value(dst);
  if (alignment_of(dst) >= int(sizeof(T))) return std::numeric_limits<T>::max();
  if (rounding == Rounding::Stochastic) return largest;
  const bool tie_stays = dst.range.has_zero && dst.range.largest_code % 2 == 0;
  double tie = largest + top_spacing(dst.range) / 2;
  if (sizeof(T) == 8 && is_narrow_float(dst) && rounding == Rounding::Torch &&
      !cast_rules.rounds_once) {
    // Rounding to float32 first makes a tie of whatever is near one.
    tie += std::ldexp(tie_stays ? 1 : -1, std::ilogb(tie) - 24);
  }
  return tie_stays ? T(tie) : std::nextafter(T(tie), T(0));
}

}  // namespace

fused::Rule rounding_rule(const ScalarInfo& dst, bool saturates) {
  const Range& range = dst.range;
  fused::Rule rule{};
  rule.low = -INFINITY;
  rule.high = INFINITY;
  if (dst.kind == Kind::Bool) return rule;
  if (dst.kind == Kind::Integer) {
    rule.most = ~uint64_t{0} >> (64 - dst.bits) >> range.is_signed;
    rule.least = range.is_signed ? ~rule.most : 0;
    // These two give the grid a spacing of 1, for Round::AtRandom.
    rule.epsilon = 0x1p-22;
    rule.least_normal = 0x1p22;
  } else {
    rule.epsilon = std::ldexp(1, -range.mantissa_bits);
    rule.least_normal = std::ldexp(1, (range.has_zero ? 1 : 0) - range.bias);
    rule.ties_by_exponent = range.has_zero && range.mantissa_bits == 0;
  }
  if (saturates) {
    rule.high = largest_value(dst);
    rule.low = dst.kind == Kind::Integer ? rule.least : range.is_signed ? -rule.high : 0;
  }
  return rule;
}

fused::Rule scale_rule(const ScalarInfo& codes) {
  const float largest = largest_value(codes);
  const float most = std::numeric_limits<float>::max() / largest;
  fused::Rule rule{};
  rule.high = std::isfinite(most * largest) ? most : std::nextafter(most, 0.f);
  return rule;
}

template <class T>
fused::Rule overflow_rule(const ScalarInfo& dst, TorchCastRules cast_rules, Rounding rounding) {
  fused::Rule rule = rounding_rule(dst, /*saturates=*/true);
  if (dst.kind == Kind::Integer) {
    // Where T cannot hold one of these sums, it rounds to the power of two that is the bound.
    const T low = rule.low, high = rule.high;
    const bool is_nearest = rounding == Rounding::Nearest;
    rule.high = std::nextafter(high + T(is_nearest ? 0.5 : 1), T(0));
    rule.low = is_nearest ? low - T(0.5) : std::min(low, std::nextafter(low - 1, T(0)));
    if (is_nearest && rule.most == 0) {  // of -1 and 0, it is the upper that is even
      rule.high = 0.5;
      rule.low = std::nextafter(T(-1.5), T(0));
    }
  } else {
    rule.high = float_limit<T>(dst, cast_rules, rounding);
    rule.low = dst.range.is_signed ? -rule.high : 0;
    rule.holds_nan = dst.range.has_nan;
    rule.holds_infinity = dst.range.has_infinity;
  }
  return rule;
}

template fused::Rule overflow_rule<float>(const ScalarInfo&, TorchCastRules, Rounding);
template fused::Rule overflow_rule<double>(const ScalarInfo&, TorchCastRules, Rounding);

}  // namespace typedcopy

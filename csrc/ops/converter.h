// One call of `convert`, and the choice of the fused function that serves it.
#pragma once

#include "binding/copy.h"
#include "binding/registry.h"
#include "ops/convert.h"
#include "ops/executor.h"

namespace typedcopy::ops {

class Converter {
 public:
  Converter(const Tensor& src, c10::ScalarType dtype, const ConvertOptions& options)
      : src_(src),
        options_(options),
        dtype_(dtype),
        from_(numeric_scalar(src.scalar_type(), "the dtype of src")),
        to_(numeric_scalar(dtype, "dtype")),
        is_affine_(options.scale.is_given() || options.bias.is_given()),
        saturates_(options.overflow == Overflow::Saturate && can_overflow()) {
    if (is_affine_) {
      const Tensor& scale = options.scale.tensor;
      const int64_t product_rank = std::max(src.dim(), scale.defined() ? scale.dim() : 0);
      narrows_.src = alignment_of(from_) < 8 && alignment_of(to_) < 8;
      narrows_.product = narrows_.src && !options.scale.widens(src.dim());
      narrows_.sum = narrows_.product && !options.bias.widens(product_rank);
      is_wide_ = !narrows_.sum;
    } else if (from_.kind == Kind::Integer) {
      is_wide_ = from_.width >= 4 && options.rounding != Rounding::Torch;
    } else {
      is_wide_ = alignment_of(from_) == 8 || (to_.kind != Kind::Integer && alignment_of(to_) == 8);
    }
  }

  const Tensor& src() const { return src_; }
  const ConvertOptions& options() const { return options_; }
  c10::ScalarType dtype() const { return dtype_; }
  c10::ScalarType computed() const { return is_wide_ ? c10::kDouble : c10::kFloat; }

  bool is_plain() const {
    return !is_affine_ && !saturates_ && (is_between_integers() || round() == Round::Later);
  }

  bool can_overflow() const {
    if (to_.kind == Kind::Bool) return false;
    const bool is_whole = from_.kind == Kind::Integer || from_.kind == Kind::Bool;
    return is_affine_ || !is_whole || to_.kind == Kind::Integer || is_narrow_float(to_);
  }

  void write(const Tensor& dst) const {
    if (is_plain()) return copy_values(dst, src_, /*non_blocking=*/false);
    fused::Rule rule = rounding_rule(to_, saturates_);
    rule.seed = options_.seed;
    const Round r = round();
    if (is_between_integers()) return with_integer<fused::ClampInteger>(dst, rule);
    if (!is_affine_ && from_.kind == Kind::Integer && from_.width == 8 && r != Round::Later) {
      return r == Round::AtRandom ? with_integer<RoundAtRandom>(dst, rule)
                                  : with_integer<RoundToNearest>(dst, rule);
    }
    if (saturates_ && to_.kind == Kind::Integer && to_.width == 8 && !to_.range.is_signed) {
      return r == Round::Later ? run<fused::SaturateToUInt64<Round::Later>>(dst, rule)
                               : run<fused::SaturateToUInt64<Round::ToInteger>>(dst, rule);
    }
    // No float holds the largest uint32. The other 32-bit and 64-bit casts saturate anyway.
    const bool to_uint32 = to_.kind == Kind::Integer && to_.width == 4 && !to_.range.is_signed;
    if (r == Round::ToNearest) return run<fused::Scale<double, Round::ToNearest>>(dst, rule);
    is_wide_ || (saturates_ && to_uint32) ? scale<double>(dst, rule) : scale<float>(dst, rule);
  }

  // Writes 1 for each element that does not fit, and 0 for the others.
  void flag_overflow(const Tensor& flags) const {
    const Rounding rounding = options_.rounding;
    if (is_between_integers())
      return with_integer<fused::IntegerOverflows>(flags, rounding_rule(to_, true));
    const fused::Rule rule =
        (is_wide_ ? overflow_rule<double> : overflow_rule<float>)(to_, habits_of(to_), rounding);
    // As a float, such a term would pass for an infinity that was there all along.
    const bool sees_doubles =
        is_wide_ || options_.scale.may_exceed_float() || options_.bias.may_exceed_float();
    sees_doubles ? run<fused::Overflows<double>>(flags, rule)
                 : run<fused::Overflows<float>>(flags, rule);
  }

 private:
  using Round = fused::Round;
  template <class I>
  using RoundAtRandom = fused::RoundInteger<I, Round::AtRandom>;
  template <class I>
  using RoundToNearest = fused::RoundInteger<I, Round::ToNearest>;

  bool is_between_integers() const {
    return !is_affine_ && from_.kind == Kind::Integer && to_.kind == Kind::Integer;
  }

  // From float32 the cast rounds once and to nearest, except into the lowest power of two.
  Round round() const {
    if (options_.rounding == Rounding::Torch) return Round::Later;
    if (options_.rounding == Rounding::Stochastic) return Round::AtRandom;
    if (to_.kind == Kind::Integer) return Round::ToInteger;
    const bool is_due = is_narrow_float(to_) && (is_wide_ || to_.range.mantissa_bits == 0);
    return is_due ? Round::ToNearest : Round::Later;
  }

  template <class T>
  void scale(const Tensor& dst, const fused::Rule& rule) const {
    if (round() == Round::AtRandom) return run<fused::Scale<T, Round::AtRandom>>(dst, rule);
    if (round() == Round::ToInteger) return run<fused::Scale<T, Round::ToInteger>>(dst, rule);
    run<fused::Scale<T, Round::Later>>(dst, rule);
  }

  template <template <class> class Function>
  void with_integer(const Tensor& dst, fused::Rule rule) const {
    if (from_.width == 8 && !from_.range.is_signed) {
      rule.least = 0;
      return run<Function<uint64_t>>(dst, rule);
    }
    rule.most = std::min<uint64_t>(rule.most, INT64_MAX);
    run<Function<int64_t>>(dst, rule);
  }

  // A function takes src; then perhaps scale and bias; then perhaps the position.
  template <class Function>
  void run(const Tensor& dst, fused::Rule rule) const {
    using S = Signature<Function>;
    const c10::ScalarType seen = []<class First, class... Rest>(List<First, Rest...>) {
      return kDtypeOf<First>;
    }(typename S::Inputs{});
    Mapping map(dst.sizes(), dst, kDtypeOf<typename S::Result>);
    map.add(src_, seen);
    if (S::count >= 4) {
      options_.scale.add_to(map, dst, seen, 1);
      options_.bias.add_to(map, dst, seen, -0.0);  // 0.0 would turn -0.0 into 0.0
    }
    if (map.count < S::count) map.add_position();
    rule.narrows = narrows_;
    Executor(dst).fused<Function>(map, rule);
    map.finish();
  }

  const Tensor& src_;
  const ConvertOptions& options_;
  const c10::ScalarType dtype_;
  const Scalar &from_, &to_;
  const bool is_affine_, saturates_;
  bool is_wide_;  // the value to be rounded is a double
  fused::Narrowing narrows_{};
};

}  // namespace typedcopy::ops

#include "engine/map/convert.h"

#include <cstring>

#include "engine/map/execute.h"
#include "engine/map/mapping.h"

namespace typedcopy {
namespace {

using namespace fused;

// One pass over the elements, with one of the fused functions.
using Pass = void (*)(const Runtime&, const Array& dst, const ConvertInputs&, Rule);

template <class Function>
void pass(const Runtime& runtime, const Array& dst, const ConvertInputs& inputs, Rule rule) {
  using S = Signature<Function>;
  const ScalarInfo& seen = [&]<class Src, class... Rest>(List<Src, Rest...>) -> auto& {
    if (std::is_unsigned_v<Src>) rule.least = 0;
    if (std::is_signed_v<Src>) rule.most = std::min<uint64_t>(rule.most, INT64_MAX);
    return runtime.scalar<Src>();
  }(typename S::Inputs{});
  Mapping map(runtime, dst, runtime.scalar<typename S::Result>());
  map.add(inputs.src, seen);
  if (S::count > kBias) {
    map.add(inputs.scale, seen, 1);
    map.add(inputs.bias, seen, -0.0);  // 0.0 would turn -0.0 into 0.0
  }
  if (map.count < S::count) map.add_noise(inputs.seed);
  run_fused<Function>(runtime, map, rule);
  map.finish();
}

bool is_integer(const ScalarInfo& scalar, int width) {
  return scalar.kind == Kind::Integer && scalar.width == width;
}

bool is_unsigned(const ScalarInfo& scalar, int width) {
  return is_integer(scalar, width) && !scalar.range.is_signed;
}

bool is_between_integers(const Conversion& how) {
  return !how.is_affine && how.from.kind == Kind::Integer && how.to.kind == Kind::Integer;
}

bool saturates(const Conversion& how) {
  return how.overflow == Overflow::Saturate && how.can_overflow();
}

Narrowing narrowing(const Conversion& how) {
  const bool src = how.is_affine && alignment_of(how.from) < 8 && alignment_of(how.to) < 8;
  const bool product = src && !how.scale_widens;
  return {src, product, product && !how.bias_widens};
}

// From float32 the cast itself rounds once and to nearest, except into the lowest power of two.
Round round_of(const Conversion& how) {
  if (how.rounding == Rounding::Torch) return Round::Later;
  if (how.rounding == Rounding::Stochastic) return Round::AtRandom;
  if (how.to.kind == Kind::Integer) return Round::ToInteger;
  const bool is_due = is_narrow_float(how.to) && (how.is_wide() || !how.to.range.has_zero);
  return is_due ? Round::ToNearest : Round::Later;
}

template <class I>
Pass round_integer(Round round) {
  return round == Round::AtRandom ? pass<RoundInteger<I, Round::AtRandom>>
                                  : pass<RoundInteger<I, Round::ToNearest>>;
}

template <class T>
Pass scale_in(Round round) {
  if (round == Round::AtRandom) return pass<Scale<T, Round::AtRandom>>;
  if (round == Round::ToInteger) return pass<Scale<T, Round::ToInteger>>;
  return pass<Scale<T, Round::Later>>;
}

// Returns null for a plain cast. The order of the cases matters, since several may apply.
Pass choose_pass(const Conversion& how) {
  const bool is_from_uint64 = is_unsigned(how.from, 8);
  if (is_between_integers(how)) {
    if (!saturates(how)) return nullptr;
    return is_from_uint64 ? pass<ClampInteger<uint64_t>> : pass<ClampInteger<int64_t>>;
  }
  const Round round = round_of(how);
  if (!how.is_affine && !saturates(how) && round == Round::Later) return nullptr;
  // A double would round a 64-bit integer once too often.
  if (!how.is_affine && is_integer(how.from, 8) && round != Round::Later) {
    return is_from_uint64 ? round_integer<uint64_t>(round) : round_integer<int64_t>(round);
  }
  // No double holds the largest uint64, and no float the largest uint32. Casts to the signed
  // integers of those widths saturate anyway.
  if (saturates(how) && is_unsigned(how.to, 8)) {
    return round == Round::Later ? pass<SaturateToUInt64<Round::Later>>
                                 : pass<SaturateToUInt64<Round::ToInteger>>;
  }
  if (saturates(how) && is_unsigned(how.to, 4)) return scale_in<double>(round);
  if (round == Round::ToNearest) return pass<Scale<double, Round::ToNearest>>;
  return how.is_wide() ? scale_in<double>(round) : scale_in<float>(round);
}

// Whether a scale or a bias may be too large for float32. Once narrowed, it would look like an
// infinity that the caller gave, and hide the overflow.
bool may_exceed_float(const Term& term) {
  if (term.array)
    return term.array->scalar().kind == Kind::Float && term.array->scalar().width == 8;
  const auto* value = term.number ? std::get_if<std::complex<double>>(&*term.number) : nullptr;
  return value && std::isinf(float(value->real()));
}

// Writes 1 for each element that does not fit, and 0 for the others.
void flag_overflow(const Runtime& runtime, const Conversion& how, const Array& flags,
                   const ConvertInputs& inputs) {
  if (is_between_integers(how)) {
    const Pass check = is_unsigned(how.from, 8) ? pass<IntegerOverflows<uint64_t>>
                                                : pass<IntegerOverflows<int64_t>>;
    return check(runtime, flags, inputs, rounding_rule(how.to, /*saturates=*/true));
  }
  const auto make_rule = how.is_wide() ? overflow_rule<double> : overflow_rule<float>;
  Rule rule = make_rule(how.to, runtime.cast_rules(how.to), how.rounding);
  rule.narrows = narrowing(how);
  const bool sees_doubles =
      how.is_wide() || may_exceed_float(inputs.scale) || may_exceed_float(inputs.bias);
  const Pass check = sees_doubles ? pass<Overflows<double>> : pass<Overflows<float>>;
  check(runtime, flags, inputs, rule);
}

// Folds the flags on the device, so that only four bytes cross the bus when none is set.
bool any_on_device(const Runtime& runtime, const Array& flags) {
  const Temporary amax(runtime, {}, runtime.scalar<float>());
  Mapping map(runtime, flags.sizes, amax, amax.scalar());
  map.add(flags, amax.scalar());
  run_fold(runtime, Fold::Amax, map);
  float any;
  runtime.download(&any, amax.data, sizeof any);
  return any != 0;
}

std::optional<int64_t> first_set(const char* flags, int64_t count) {
  const void* const found = std::memchr(flags, 1, count);
  return found ? std::optional(static_cast<const char*>(found) - flags) : std::nullopt;
}

}  // namespace

bool Conversion::is_wide() const {
  if (is_affine) return !narrowing(*this).sum;
  if (from.kind == Kind::Integer) return from.width >= 4 && rounding != Rounding::Torch;
  return alignment_of(from) == 8 || (to.kind != Kind::Integer && alignment_of(to) == 8);
}

bool Conversion::can_overflow() const {
  if (to.kind == Kind::Bool) return false;
  const bool is_whole = from.kind == Kind::Integer || from.kind == Kind::Bool;
  return is_affine || !is_whole || to.kind == Kind::Integer || is_narrow_float(to);
}

bool Conversion::is_plain_cast() const { return choose_pass(*this) == nullptr; }

void convert(const Runtime& runtime, const Conversion& how, const Array& dst,
             const ConvertInputs& inputs) {
  if (dst.is_empty()) return;
  const Pass chosen = choose_pass(how);
  if (!chosen) return copy(runtime, dst, inputs.src);
  Rule rule = rounding_rule(how.to, saturates(how));
  rule.narrows = narrowing(how);
  chosen(runtime, dst, inputs, rule);
}

std::optional<int64_t> find_overflow(const Runtime& runtime, const Conversion& how, Sizes sizes,
                                     const ConvertInputs& inputs) {
  const int64_t count = numel(sizes);
  if (count == 0 || !how.can_overflow()) return {};
  const Temporary flags(runtime, sizes, runtime.scalar<uint8_t>());
  flag_overflow(runtime, how, flags, inputs);
  if (!runtime.device()) return first_set(flags.data, count);
  if (!any_on_device(runtime, flags)) return {};
  std::vector<char> on_host(count);
  runtime.download(on_host.data(), flags.data, count);
  return first_set(on_host.data(), count);
}

}  // namespace typedcopy

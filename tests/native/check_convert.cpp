// convert and find_overflow, in every mode and with terms of each kind.
#include "checks.h"
#include "engine/map/convert.h"
#include "scalar/hard_values.h"
#include "support/contract.h"
#include "support/test_runtime.h"

namespace typedcopy::checks {
namespace {

// A scale or a bias.
class RandomTerm {
 public:
  RandomTerm(bool is_given, const Shape& sizes, double neutral) : value_(Value::of(neutral)) {
    if (!is_given) return;
    if (one_in(2)) {
      const ScalarInfo& scalar = one_in(3) ? scalar_for<double>() : random_scalar(is_real);
      tensor_ = Tensor::input(scalar, random_broadcast(sizes), 8);
      widens_ = &scalar == &scalar_for<double>() && !one_in(4);
    } else if (one_in(3)) {
      if (one_in(2)) {
        set_number(below(200) - 100);
      } else {
        set_number(uint64_t(below(100)));
      }
    } else {
      set_number(one_in(4) ? hard_value(scalar_for<double>()).as<double>() : ordinary_number());
    }
  }

  operator Term() const { return tensor_ ? Term{.array = *tensor_} : Term{.number = number_}; }
  Value operator[](const Index& index) const { return tensor_ ? (*tensor_)[index] : value_; }
  bool is_given() const { return tensor_ || number_; }
  bool widens() const { return widens_; }

 private:
  template <class T>
  void set_number(T x) {
    value_ = Value::of(x);
    number_.emplace(std::conditional_t<std::is_integral_v<T>, T, std::complex<double>>(x));
  }

  std::optional<Tensor> tensor_;
  std::optional<Number> number_;
  Value value_;
  bool widens_ = false;
};

// Half of the tensor's values lie at the ties of `to` and at the ends of its range.
Tensor random_src(const ScalarInfo& to, const Shape& sizes) {
  const ScalarInfo& from = random_scalar(to.kind == Kind::Complex ? is_real : is_number);
  Tensor src = Tensor::input(from, one_in(8) ? random_broadcast(sizes) : sizes, 2);
  const Bytes pool = hard_values(from, {&to, 1});
  for_each_index(src.sizes(), [&](const Index& index) {
    if (one_in(2)) src.set(index, random_value(from, pool));
  });
  return src;
}

// Stochastic rounding, the last of the three, is only for real narrow floats.
int roundings_for(const ScalarInfo& to) {
  return to.kind == Kind::Float && is_narrow_float(to) ? 3 : 2;
}

// The arguments of one call, and what they mean.
struct Call {
  const Shape sizes;
  const Overflow overflow;
  const ScalarInfo& to = random_scalar(is_number);
  const Rounding rounding = Rounding(below(roundings_for(to)));
  Tensor src = random_src(to, sizes);
  const RandomTerm scale{one_in(3), sizes, 1}, bias{one_in(3), sizes, -0.0};
  const uint64_t seed = random_word();

  bool is_affine() const { return scale.is_given() || bias.is_given(); }
  Conversion conversion() const {
    return {to, src.scalar(), is_affine(), scale.widens(), bias.widens(), overflow, rounding};
  }
  ConvertInputs inputs() const { return {src, scale, bias, seed}; }

  std::string describe() const {
    constexpr const char* kOverflows[] = {"torch", "saturate", "raise"};
    constexpr const char* kRoundings[] = {"torch", "nearest", "stochastic"};
    return std::string(to.name) + " from " + src.scalar().name + (is_affine() ? ", affine" : "") +
           ", overflow=" + kOverflows[int(overflow)] + ", rounding=" + kRoundings[int(rounding)];
  }

  // src * scale + bias, as torch promotes it.
  Value unrounded(const Index& index) const {
    const Value x = src[index], times = scale[index], plus = bias[index];
    if (!is_affine()) return x;
    if (alignment_of(src.scalar()) == 8 || alignment_of(to) == 8)
      return Value::of(x.as<double>() * times.as<double>() + plus.as<double>());
    if (scale.widens()) return Value::of(x.as<float>() * times.as<double>() + plus.as<double>());
    const float product = x.as<float>() * times.as<float>();
    return bias.widens() ? Value::of(product + plus.as<double>())
                         : Value::of(product + plus.as<float>());
  }

  bool fits(const Index& index, TorchCastRules cast_rules) const {
    if (to.kind == Kind::Bool) return true;
    const Value value = unrounded(index);
    long double x = value.exact();
    if (!std::isfinite(x)) {
      const auto is_finite = [](const Value& input) { return std::isfinite(input.exact()); };
      const bool is_new =
          is_finite(src[index]) && is_finite(scale[index]) && is_finite(bias[index]);
      return !is_new && !is_integer(to) && (std::isnan(x) || to.range.has_infinity);
    }
    const Limits limits(to);
    if (!is_integer(to) && !to.range.is_signed && x < 0) return false;
    const bool rounds_once = cast_rules.rounds_once && !is_integer(*value.scalar);
    if (rounding == Rounding::Torch && is_narrow_float(to) && !rounds_once) x = value.as<float>();
    // Stochastic rounding is left out, since whether convert raises must not depend on the seed.
    if (rounding != Rounding::Stochastic) x = rounded(x, to, rounding);
    return limits.low <= x && x <= limits.high;
  }
};

void check_values(const TestRuntime& runtime, const Call& call) {
  const Tensor dst = Tensor::output(call.to, call.sizes);
  convert(runtime, call.conversion(), dst, call.inputs());
  const auto formula = [&](const Index& index) {
    return settled(call.unrounded(index), call.to, call.overflow, call.rounding, call.seed,
                   index.position);
  };
  dst.expect("convert to " + call.describe(), formula, runtime.cast_rules(call.to));
}

// This check has no scale or bias, since either would move the values off their ties.
void check_ties(const cpu::Machine& machine, const ScalarInfo& to, const ScalarInfo& from) {
  const Tensor src = Tensor::hard_for(to, from);
  const RandomTerm none(/*is_given=*/false, {}, 0);
  for (int rounding = 0; rounding < roundings_for(to); ++rounding) {
    for (const Overflow overflow : {Overflow::Torch, Overflow::Saturate})
      check_values(TestRuntime(machine),
                   {src.sizes(), overflow, to, Rounding(rounding), src, none, none});
  }
}

// find_overflow reports only the first misfit, so each one found is set to 0 to uncover the next.
void check_misfits(const TestRuntime& runtime) {
  Call call{random_shape(100), Overflow::Raise};
  const TorchCastRules cast_rules = runtime.cast_rules(call.to);
  for (int64_t last = -1;;) {
    std::optional<Index> first;
    for_each_index(call.sizes, [&](const Index& index) {
      if (!first && !call.fits(index, cast_rules)) first = index;
    });
    const int64_t want = first ? first->position : -1;
    const int64_t got =
        find_overflow(runtime, call.conversion(), call.sizes, call.inputs()).value_or(-1);
    if (got != want) {
      fail("find_overflow for %s: %jd, not %jd", call.describe().c_str(), got, want);
      return;
    }
    if (want <= last) return;
    last = want;
    call.src.set(*first, Value::of(0.f));
  }
}

}  // namespace

void check_convert(const cpu::Machine& machine, int cases) {
  for (const ScalarInfo& to : scalars()) {
    for (const ScalarInfo& from : scalars()) {
      if (is_real(to) && is_real(from)) check_ties(machine, to, from);
    }
  }
  for (int i = 0; i < cases; ++i) {
    const Call call{random_shape(one_in(50) ? 100'000 : 600), Overflow(below(3))};
    check_values(TestRuntime(machine), call);
    check_misfits(TestRuntime(machine));
  }
}

}  // namespace typedcopy::checks

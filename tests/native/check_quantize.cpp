// quantize and dequantize, against loops that know nothing of regions or slabs.
#include "checks.h"
#include "engine/map/quantize.h"
#include "support/contract.h"
#include "support/test_runtime.h"

namespace typedcopy::checks {
namespace {

bool is_code(const ScalarInfo& scalar) { return scalar.width == 1 && scalar.range.is_signed; }

float scale_of(double amax, const ScalarInfo& code, bool is_wide) {
  if (!std::isfinite(float(amax))) return amax;
  const float largest = Limits(code).high;
  float scale = is_wide ? amax / largest : float(amax) / largest;
  while (std::isinf(scale * largest)) scale = std::nextafter(scale, 0.f);
  return scale;
}

std::vector<double> amaxes_of(const Tensor& src, Grid& grid) {
  std::vector<double> amaxes(numel(grid.sizes()));
  for_each_index(src.sizes(), [&](const Index& index) {
    double& amax = amaxes[grid.block_of(index).position];
    const double magnitude = std::abs(src[index].as<double>());
    if (magnitude > amax || std::isnan(magnitude)) amax = magnitude;
  });
  return amaxes;
}

template <class T>
Value quotient(const Value& x, float scale) {
  return Value::of(x.as<T>() / (scale == 0 ? INFINITY : scale));
}

void check_codes(const TestRuntime& runtime, const ScalarInfo& code, const Tensor& src,
                 const Shape& lengths, Rounding rounding,
                 const std::optional<Tensor>& given_scales = {}) {
  Grid grid(src.sizes(), lengths);
  const Tensor codes = Tensor::output(code, src.sizes());
  const std::vector<double> amaxes = amaxes_of(src, grid);
  const bool is_wide = src.scalar().width == 8;
  const auto used_scale = [&](const Index& block) {
    return given_scales ? (*given_scales)[block].as<float>()
                        : scale_of(amaxes[block.position], code, is_wide);
  };
  Tensor scales = Tensor::plain(scalar_for<float>(), grid.sizes());
  if (given_scales) scales.assign([&](const Index& block) { return (*given_scales)[block]; });
  Quantization how{lengths, /*finds_scales=*/!given_scales};
  if (rounding == Rounding::Stochastic) how.seed = random_word();
  quantize(runtime, how, codes, scales, src);

  scales.expect(std::string("the scales of ") + src.scalar().name, [&](const Index& block) {
    const double amax = amaxes[block.position];
    const bool is_wiped = given_scales && used_scale(block) == 0 && amax != 0;
    return Value::of(is_wiped || std::isnan(amax) ? NAN : used_scale(block));
  });
  const auto divide = is_wide ? quotient<double> : quotient<float>;
  const auto formula = [&](const Index& index) {
    const Value x = divide(src[index], used_scale(grid.block_of(index)));
    return settled(x, code, Overflow::Saturate, rounding, how.seed.value_or(0), index.position);
  };
  codes.expect(std::string("quantize ") + src.scalar().name + (how.seed ? " at random" : ""),
               formula, runtime.cast_rules(code));
}

// One hard value decides the scale of its whole block, so most cases have few of them.
void check_blocks(const TestRuntime& runtime, Rounding rounding) {
  const Shape sizes = random_shape(5000), lengths = random_lengths(sizes);
  const ScalarInfo& from = random_scalar(is_real);
  const Tensor src = Tensor::input(from, sizes, one_in(4) ? 2 : 500);
  std::optional<Tensor> scales;
  if (one_in(4)) scales = Tensor::input(scalar_for<float>(), Grid(sizes, lengths).sizes(), 8);
  check_codes(runtime, random_scalar(is_code), src, lengths, rounding, scales);
}

// The scale is 1, since any other would move the values off their ties.
void check_ties(const TestRuntime& runtime, const ScalarInfo& code, Rounding rounding) {
  Tensor one = Tensor::plain(scalar_for<float>(), {1});
  one.set({{0}}, Value::of(1.f));
  for (const ScalarInfo* from : {&scalar_for<float>(), &scalar_for<double>()})
    check_codes(runtime, code, Tensor::hard_for(code, *from), {kWholeDimension}, rounding, one);
}

// The tensor is large enough to give each thread two slabs, whichever dimension is outermost.
void check_slabs(const TestRuntime& runtime, const Shape& lengths, Rounding rounding) {
  const ScalarInfo& from = one_in(2) ? scalar_for<float>() : scalar_for<double>();
  const Shape sizes{400 + below(50), (900 + below(100)) * runtime.threads() / from.width + 30};
  const Tensor src = Tensor::input(from, sizes, 100'000);
  check_codes(runtime, random_scalar(is_code), src, lengths, rounding);
}

void check_dequantize(const TestRuntime& runtime) {
  const Shape sizes = random_shape(5000), lengths = random_lengths(sizes);
  Grid grid(sizes, lengths);
  const Tensor codes = Tensor::input(random_scalar(is_real), sizes, 2);
  const Tensor scales = Tensor::input(random_scalar(is_real), grid.sizes(), 8);
  const Tensor dst = Tensor::output(random_scalar(is_real), sizes);
  const bool widens = &scales.scalar() == &scalar_for<double>() && !one_in(4);
  const bool has_one_scale = !widens && one_in(8);
  const double number = ordinary_number();
  dequantize(runtime, lengths, dst, codes,
             has_one_scale ? Term{.number = std::complex(number)} : Term{.array = scales}, widens);

  const auto formula = [&](const Index& index) {
    const float code = codes[index].as<float>();
    const Value scale = has_one_scale ? Value::of(number) : scales[grid.block_of(index)];
    const Value product =
        widens ? Value::of(code * scale.as<double>()) : Value::of(code * scale.as<float>());
    if (dst.scalar().kind != Kind::Integer) return product;
    return settled(product, dst.scalar(), Overflow::Saturate, Rounding::Torch, 0, 0);
  };
  dst.expect(std::string("dequantize ") + codes.scalar().name + " by " + scales.scalar().name,
             formula, runtime.cast_rules(dst.scalar()));
}

// The data is like a checkpoint's: dense, in blocks along the rows, with few hard codes or scales.
void check_checkpoint(const TestRuntime& runtime, const ScalarInfo& code, const ScalarInfo& to,
                      int64_t length) {
  const int64_t blocks = 4096 / length + below(8);
  Tensor codes({&code}, {blocks * length}, {1});
  codes.assign([&](const Index&) {
    const Value x{&code, {{char(random_word())}}};
    return std::isfinite(x.as<float>()) || one_in(20) ? x : Value::of(0.f);
  });
  const ScalarInfo& held = one_in(2) ? scalar_for<float>() : random_scalar(is_real);
  Tensor scales({&held}, {blocks}, {1});
  scales.assign([&](const Index&) {
    return one_in(30) ? hard_value(held) : Value::of(std::abs(ordinary_number()));
  });
  const Tensor dst({&to}, {blocks * length}, {1});
  dequantize(runtime, Shape{length}, dst, codes, {.array = scales}, /*widen=*/false);

  const auto formula = [&](const Index& index) {
    const Value scale = scales[Index{{index.position / length}}];
    return Value::of(codes[index].as<float>() * scale.as<float>());
  };
  dst.expect(std::string("blocks of ") + code.name + " by " + held.name, formula,
             runtime.cast_rules(to));
}

}  // namespace

void check_quantize(const cpu::Machine& machine, int cases) {
  for (const Rounding rounding : {Rounding::Nearest, Rounding::Stochastic}) {
    for (int i = 0; i < cases / 8; ++i) check_blocks(TestRuntime(machine), rounding);
    for (const ScalarInfo& code : scalars()) {
      if (is_code(code)) check_ties(TestRuntime(machine), code, rounding);
    }
    for (int i = 0; i <= cases / 1000; ++i) {
      check_slabs(TestRuntime(machine), {1 + below(8), 1 + below(40)}, rounding);
      check_slabs(TestRuntime(machine), {1, kWholeDimension}, rounding);
      // No slab could hold this block.
      check_slabs(TestRuntime(machine), {kWholeDimension, kWholeDimension}, rounding);
    }
  }
  for (int i = 0; i < cases / 4; ++i) check_dequantize(TestRuntime(machine));
  for (const ScalarInfo& code : scalars()) {
    for (const ScalarInfo& to : scalars()) {
      if (!is_code(code) || to.kind != Kind::Float || to.width == 1) continue;
      for (const int64_t length : {16, 32, 64, 128, 600})
        check_checkpoint(TestRuntime(machine), code, to, length);
    }
  }
}

}  // namespace typedcopy::checks

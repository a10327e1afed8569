// The kernels of each of fused::Functions, against that function called one element at a time.
// All that is known of a function comes from its signature, so a new one needs no edit here.
#include <cmath>

#include "checks.h"
#include "engine/map/execute.h"
#include "engine/map/mapping.h"
#include "scalar/rules.h"
#include "support/tensor.h"
#include "support/test_runtime.h"

namespace typedcopy::checks {
namespace {

using fused::Rule;
using Inputs = std::vector<Tensor>;

constexpr uint64_t kSeed = 0x0123456789abcdef;

struct Definition {
  std::string name;
  int index;
  const ScalarInfo& result;
  std::vector<const ScalarInfo*> inputs;  // without the noise
  bool takes_noise;
  Value (*call)(const Rule&, const Inputs&, const Index&);
};

template <class T>
T argument(const Inputs& inputs, size_t k, const Index& index) {
  return k < inputs.size() ? inputs[k][index].as<T>() : T(noise_at(kSeed, index.position));
}

template <class Function, class... In>
Value call(const Rule& rule, const Inputs& inputs, const Index& index) {
  return [&]<size_t... K>(std::index_sequence<K...>) {
    return Value::of(Function{rule}(argument<In>(inputs, K, index)...));
  }(std::index_sequence_for<In...>{});
}

template <class Function, class... In>
Definition define(List<In...>) {
  constexpr bool takes_noise = (std::is_same_v<In, Noise> || ...);
  std::vector<const ScalarInfo*> inputs;
  ((std::is_same_v<In, Noise> ? void() : inputs.push_back(&scalar_for<In>())), ...);
  return {name_of<Function>(),
          fused::kIndexOf<Function>,
          scalar_for<typename Signature<Function>::Result>(),
          inputs,
          takes_noise,
          call<Function, In...>};
}

template <class... Function>
std::vector<Definition> define_all(List<Function...>) {
  return {define<Function>(typename Signature<Function>::Inputs{})...};
}

// Under another type's rule, a function of integers would give the same result for every value.
const ScalarInfo& fitting_type(const Definition& function) {
  const bool keeps_integers = is_integer(function.result) && is_integer(*function.inputs[0]);
  return random_scalar(keeps_integers ? is_integer : is_real);
}

// As in the engine, only a function that takes a bias may be asked not to saturate.
Rule fitting_rule(const Definition& function, const ScalarInfo& to, bool prefers_to_saturate) {
  const ScalarInfo& seen = *function.inputs[0];
  Rule rule = rounding_rule(to, prefers_to_saturate || function.inputs.size() < fused::kBias);
  if (&function.result == &scalar_for<uint8_t>() && to.kind != Kind::Bool) {
    const auto for_flags = seen.width == 8 ? overflow_rule<double> : overflow_rule<float>;
    rule = for_flags(to, random_cast_rules(), Rounding(below(3)));
  }
  if (seen.range.is_signed) {
    rule.most = std::min<uint64_t>(rule.most, INT64_MAX);
  } else {
    rule.least = 0;
  }
  rule.narrows = {one_in(2), one_in(2), one_in(2)};
  return rule;
}

bool agrees(const TestRuntime& runtime, const Definition& function, const Rule& rule,
            const Tensor& dst, const Inputs& inputs, bool is_in_place = false) {
  Mapping map(runtime, dst, function.result);
  for (size_t k = 0; k < inputs.size(); ++k)
    map.add(k == 0 && is_in_place ? dst : inputs[k], *function.inputs[k]);
  if (function.takes_noise) map.add_noise(kSeed);
  run_fused(runtime, function.index, map, rule);
  map.finish();
  return dst.expect(
      function.name + " from " + inputs[0].scalar().name,
      [&](const Index& index) { return function.call(rule, inputs, index); },
      runtime.cast_rules(dst.scalar()));
}

// Half of the operands have the type that the function sees, so that no cast hides a bit.
bool agrees_in_random_layout(const cpu::Machine& machine, const Definition& function) {
  const Shape sizes = random_sizes(one_in(10) ? 50'000 : 3000);
  const ScalarInfo& to = fitting_type(function);
  Tensor dst = Tensor::output(one_in(2) ? function.result : to, sizes);
  Inputs inputs;
  for (const ScalarInfo* seen : function.inputs) {
    const ScalarInfo& stored = one_in(2) ? *seen : random_scalar(is_real);
    const bool is_src = inputs.empty();
    inputs.push_back(Tensor::input(stored, is_src || one_in(2) ? sizes : random_broadcast(sizes),
                                   is_src ? 2 : 4));
  }
  const bool is_in_place = one_in(8);
  if (is_in_place) {
    dst.assign([&](const Index& index) { return inputs[0][index]; });
    inputs[0] = dst;
  }
  const Rule rule = fitting_rule(function, to, one_in(2));
  return agrees(TestRuntime(machine), function, rule, dst, inputs, is_in_place);
}

// A scale for each row or element has its own kernels, for rows that share a batch, fill whole
// batches, or are ragged. The odd rows have finite values, an ordinary scale and no bias, so that
// those kernels take their fastest paths there.
bool agrees_by_rows(const cpu::Machine& machine, const Definition& function, const ScalarInfo& to,
                    const ScalarInfo& from, bool saturates) {
  const ScalarInfo& floats = scalar_for<float>();
  const int64_t cols = one_in(2) ? 16 << below(4) : 256 + below(one_in(4) ? 1000 : 100);
  const int64_t rows = cols < 256 ? 16 + below(8) : 6;
  const auto is_odd = [](const Index& index) { return index.along[0] % 2 == 1; };
  const Shape of_scales = one_in(3) ? Shape{rows, cols} : Shape{rows, 1};
  Inputs inputs(function.inputs.size(), Tensor({one_in(2) ? &floats : &random_scalar(is_real)},
                                               of_scales, {of_scales[1], 1}));
  inputs[0] = Tensor({&from}, {rows, cols}, {cols, 1});
  const Bytes patterns = values(from, rows * cols);
  inputs[0].assign([&](const Index& index) {
    const Value x = Value::load(&patterns[index.position * from.width], {&from});
    return is_odd(index) && !std::isfinite(x.as<float>()) ? Value::of(0.f) : x;
  });
  for (size_t k = 1; k < inputs.size(); ++k) {
    inputs[k].assign([&](const Index& index) {
      if (is_odd(index)) return Value::of(k == 1 ? (1 + below(9999)) / 777.f : -0.f);
      return one_in(2) ? hard_value(floats) : Value::of(ordinary_number());
    });
  }
  return agrees(TestRuntime(machine, /*trusts_all=*/true), function,
                fitting_rule(function, to, saturates), Tensor({&to}, {rows, cols}, {cols, 1}),
                inputs);
}

bool agrees_by_rows(const cpu::Machine& machine, const Definition& function) {
  if (&function.result != &scalar_for<float>() || function.inputs.size() < fused::kScale)
    return true;
  bool agrees = true;
  for (const ScalarInfo& to : scalars()) {
    for (const ScalarInfo& from : scalars()) {
      const cpu::ScaledKernels& kernels = machine.arithmetic->scaled[to.id][from.id];
      if (!kernels.scale && !kernels.scale_and_clamp) continue;
      for (const bool saturates : {false, true})
        agrees &= agrees_by_rows(machine, function, to, from, saturates);
    }
  }
  return agrees;
}

// The kernels that make noise, at odd positions and across the end of 32 bits of pairs.
bool noise_agrees(const cpu::Machine& machine) {
  constexpr int kCount = 301;
  bool agrees = true;
  for (const uint64_t first : {0ul, 7ul, (1ul << 33) - 100, (5ul << 33) - 33}) {
    Noise run[kCount], listed[kCount];
    int64_t offsets[kCount];
    for (int i = 0; i < kCount; ++i) offsets[i] = 3 * i;
    machine.arithmetic->noise.run(kSeed, first, kCount, run);
    machine.arithmetic->noise.listed(kSeed, first, offsets, kCount, listed);
    for (int i = 0; i < kCount; ++i)
      agrees &= run[i] == noise_at(kSeed, first + i) && listed[i] == noise_at(kSeed, first + 3 * i);
  }
  return agrees;
}

}  // namespace

Coverage check_fused(const cpu::Machine& machine, int cases) {
  const std::vector<Definition> functions = define_all(fused::Functions{});
  Coverage coverage{noise_agrees(machine) ? 1 : 0, int(functions.size()) + 1};
  for (const Definition& function : functions) {
    bool agrees = agrees_by_rows(machine, function);
    for (int i = 0; i <= cases / 50; ++i) agrees &= agrees_in_random_layout(machine, function);
    if (agrees) ++coverage.reached;
  }
  return coverage;
}

}  // namespace typedcopy::checks

// run_expression and BodyRun, with functions written by hand in place of the generated ones.
#include <stdexcept>

#include "checks.h"
#include "engine/declared/body_run.h"
#include "engine/map/execute.h"
#include "engine/map/mapping.h"
#include "support/tensor.h"
#include "support/test_runtime.h"

namespace typedcopy::checks {
namespace {

// The result changes if the operands are swapped, and shows the type that it was computed in.
template <class T>
T expression(T x, T y, double factor) {
  return x * T(factor) - y;
}

template <class T>
void expression_strip(const cpu::Strip& strip) {
  for (int64_t r = 0; r < strip.rows; ++r) {
    const auto row = [&](int k) {
      return reinterpret_cast<T*>(strip.operands[k].data + r * strip.operands[k].stride.row);
    };
    for (int64_t c = 0; c < strip.cols; ++c)
      row(0)[c] = expression(row(1)[c], row(2)[c], strip.parameters->get<double>());
  }
}

// The function is declared for float, and computes in double unless all its operands are floats.
void check_expression(const cpu::Machine& machine) {
  const ScalarInfo &declared = scalar_for<float>(), &seen = scalar_for<double>();
  const auto random_type = [&]() -> auto& { return one_in(3) ? random_scalar(is_real) : declared; };
  const Shape sizes = random_sizes(one_in(10) ? 100'000 : 3000);
  const Tensor dst = Tensor::output(random_type(), sizes);
  const Tensor x = Tensor::input(random_type(), sizes, 4);
  const ScalarInfo& y_type = random_type();
  const Tensor y = Tensor::input(y_type, random_broadcast(sizes), 4);
  const double factor = ordinary_number();
  const declared_kernels::Function function{
      .map_strip = expression_strip<double>,
      .map_stored = one_in(4) ? nullptr : expression_strip<float>};
  const TestRuntime runtime(machine);
  Mapping map(runtime, dst, seen);
  map.add(x, seen);
  map.add(y, seen);
  map.parameters.set(factor);
  run_expression(runtime, function, declared, map);
  map.finish();

  const bool is_stored = function.map_stored && runtime.trusts(declared, seen) &&
                         &dst.scalar() == &declared && &x.scalar() == &declared &&
                         &y_type == &declared;
  const auto formula = [&](const Index& index) {
    return is_stored ? Value::of(expression(x[index].as<float>(), y[index].as<float>(), factor))
                     : Value::of(expression(x[index].as<double>(), y[index].as<double>(), factor));
  };
  dst.expect("run_expression", formula, runtime.cast_rules(dst.scalar()));
}

enum BodyTensorName { kInput, kZeros, kLoops, kOutput };

void measure(Body& body) { std::copy_n(body.tensors[kLoops].size, 2, body.each); }

// The body adds to its output, which exposes an output that was not cleared or a point run twice.
void run_body(const Body& body, int64_t first, int64_t last) {
  const BodyTensor<const float, 2> input(body, kInput, "input");
  const BodyTensor<const float, 1> zeros(body, kZeros, "zeros");
  const BodyTensor<float, 2> output(body, kOutput, "output");
  for (int64_t point = first; point < last; ++point) {
    const int64_t i = point / body.each[1], j = point % body.each[1];
    output(j, i) += expression(input(i, j), zeros(j), body.parameters.get<double>());
  }
}

constexpr declared_kernels::Function kTranspose{.measure = measure, .run_body = run_body};

void check_body(const TestRuntime& runtime) {
  const ScalarInfo& seen = scalar_for<float>();
  const int64_t most = one_in(8) ? 400 : 12;
  const int64_t rows = below(most), cols = below(most);
  const Shape sizes{rows, cols}, row{cols};
  const Tensor input = Tensor::input(one_in(2) ? seen : random_scalar(is_real), sizes, 4);
  const Tensor output = Tensor::output(one_in(2) ? seen : random_scalar(is_real), {cols, rows});
  const double factor = ordinary_number();
  Parameters parameters{};
  parameters.set(factor);
  BodyRun run(runtime, parameters);
  run.read(kInput, input, seen);
  run.read_zeros(kZeros, row, seen);
  run.read_sizes(kLoops, sizes);
  run.write(kOutput, output, seen);
  run.run(kTranspose, 2);

  const auto formula = [&](const Index& index) {
    const float x = input[Index{{index.along[1], index.along[0]}}].as<float>();
    return Value::of(0 + expression(x, 0.f, factor));
  };
  output.expect("BodyRun", formula, runtime.cast_rules(output.scalar()));
}

void check_endless_body(const TestRuntime& runtime) {
  BodyRun run(runtime, {});
  run.read_sizes(kLoops, Shape{int64_t{1} << 32, int64_t{1} << 31});
  try {
    run.run(kTranspose, 2);
    fail("BodyRun took loops of 2^63 points");
  } catch (const std::length_error&) {
  }
}

}  // namespace

void check_user_code(const cpu::Machine& machine, int cases) {
  for (int i = 0; i < cases / 10; ++i) {
    check_expression(machine);
    check_body(TestRuntime(machine));
  }
  check_endless_body(TestRuntime(machine));
}

}  // namespace typedcopy::checks

// ElementRun and BodyRun, with functions written by hand in place of the generated ones.
#include <stdexcept>

#include "checks.h"
#include "engine/cpu/map/strip.h"
#include "engine/declared/body_run.h"
#include "engine/declared/element_run.h"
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

// As expression_strip, but it also doubles x in place.
void update_strip(const cpu::Strip& strip) {
  enum { kResult, kNew, kOld, kY };
  for (int64_t r = 0; r < strip.rows; ++r) {
    const auto row = [&](int k) {
      return reinterpret_cast<double*>(strip.operands[k].data + r * strip.operands[k].stride.row);
    };
    for (int64_t c = 0; c < strip.cols; ++c) {
      const double x = row(kOld)[c];
      row(kResult)[c] = expression(x, row(kY)[c], strip.parameters->get<double>());
      row(kNew)[c] = x + x;
    }
  }
}

void check_element_run(const cpu::Machine& machine) {
  const ScalarInfo& declared = scalar_for<double>();
  const auto random_type = [&]() -> auto& { return one_in(3) ? random_scalar(is_real) : declared; };
  const Shape sizes = random_sizes(one_in(10) ? 100'000 : 3000);
  const Tensor dst = Tensor::output(random_type(), sizes);
  Tensor updated = Tensor::output(random_type(), sizes);
  const Tensor x = Tensor::input(updated.scalar(), sizes, 4);
  const Tensor y = Tensor::input(random_type(), random_broadcast(sizes), 4);
  const double factor = ordinary_number();
  const bool updates = one_in(2);
  updated.assign([&](const Index& index) { return x[index]; });

  const TestRuntime runtime(machine);
  ElementRun run(runtime, sizes, /*may_fail=*/one_in(4));
  run.write(dst, declared);
  if (updates) run.write(updated, declared);
  run.read({updates ? updated : x}, declared);
  run.read({y}, declared);
  Scalars scalars{};
  scalars.set(factor);
  run.run({.nearest = {.on_computed = updates ? update_strip : expression_strip<double>}}, scalars);

  const auto result = [&](const Index& index) {
    return Value::of(expression(x[index].as<double>(), y[index].as<double>(), factor));
  };
  dst.expect("ElementRun", result, runtime.cast_rules(dst.scalar()));
  const auto doubled = [&](const Index& index) { return Value::of(2 * x[index].as<double>()); };
  if (updates) updated.expect("an update", doubled, runtime.cast_rules(updated.scalar()));
}

enum BodyTensorName { kInput, kZeros, kLoops, kOutput };

void measure(Body& body) { std::copy_n(body.tensors[kLoops].size, 2, body.each); }

// The body adds to its output, which exposes an output that was not cleared or a point run twice.
void run_body(const Body& body, int64_t first, int64_t last, Journal*) {
  const BodyTensor<const float, 2> input(body, kInput, "input");
  const BodyTensor<const float, 1> zeros(body, kZeros, "zeros");
  const BodyTensor<float, 2> output(body, kOutput, "output");
  for (int64_t point = first; point < last; ++point) {
    const int64_t i = point / body.each[1], j = point % body.each[1];
    output(j, i) += expression(input(i, j), zeros(j), body.scalars.get<double>());
  }
}

constexpr declared_kernels::Function kTranspose{.measure = measure, .run_body = run_body};
constexpr Access kAccesses[] = {Access::Whole, Access::Whole, Access::Whole, Access::Whole};
constexpr declared_kernels::Code kTwoLoops{.loops = 2, .accesses = kAccesses};

void check_body(const TestRuntime& runtime) {
  const ScalarInfo& seen = scalar_for<float>();
  const int64_t most = one_in(8) ? 400 : 12;
  const int64_t rows = below(most), cols = below(most);
  const Shape sizes{rows, cols}, row{cols};
  const Tensor input = Tensor::input(one_in(2) ? seen : random_scalar(is_real), sizes, 4);
  const Tensor output = Tensor::output(one_in(2) ? seen : random_scalar(is_real), {cols, rows});
  const double factor = ordinary_number();
  Scalars scalars{};
  scalars.set(factor);
  BodyRun run(runtime, kTwoLoops, scalars);
  run.read(kInput, input, seen);
  run.read_zeros(kZeros, row, seen);
  run.read_sizes(kLoops, sizes);
  run.write(kOutput, output, seen);
  run.run(kTranspose);

  const auto formula = [&](const Index& index) {
    const float x = input[Index{{index.along[1], index.along[0]}}].as<float>();
    return Value::of(0 + expression(x, 0.f, factor));
  };
  output.expect("BodyRun", formula, runtime.cast_rules(output.scalar()));
}

void check_endless_body(const TestRuntime& runtime) {
  BodyRun run(runtime, kTwoLoops, {});
  run.read_sizes(kLoops, Shape{int64_t{1} << 32, int64_t{1} << 31});
  try {
    run.run(kTranspose);
    fail("BodyRun took loops of 2^63 points");
  } catch (const std::length_error&) {
  }
}

}  // namespace

void check_user_code(const cpu::Machine& machine, int cases) {
  for (int i = 0; i < cases / 10; ++i) {
    check_element_run(machine);
    check_body(TestRuntime(machine));
  }
  check_endless_body(TestRuntime(machine));
}

}  // namespace typedcopy::checks

// fill and clear.
#include "checks.h"
#include "engine/copy/copy.h"
#include "support/tensor.h"
#include "support/test_runtime.h"

namespace typedcopy::checks {
namespace {

Tensor random_dst() {
  const Shape sizes = random_shape(one_in(20) ? 150'000 : 2000);
  return Tensor::output(random_scalar(is_number), sizes);
}

void check_array(const TestRuntime& runtime) {
  const Tensor dst = random_dst();
  const ScalarInfo& from = random_scalar(is_number);
  const Tensor src = Tensor::input(from, random_broadcast(dst.sizes()), 2);
  fill(runtime, dst, {.array = src});
  dst.expect(
      std::string("fill from ") + from.name, [&](const Index& index) { return src[index]; },
      runtime.cast_rules(dst.scalar()));
  const bool is_distrusted = numel(dst.sizes()) > 0 && !runtime.trusts(dst.scalar(), from);
  if (runtime.has_copied_elsewhere() != is_distrusted)
    fail("fill: %s from %s took the wrong route", dst.scalar().name, from.name);
}

template <class T>
void check_number(const TestRuntime& runtime) {
  const Tensor dst = random_dst();
  const T x = hard_value(scalar_for<T>()).template as<T>();
  fill(runtime, dst,
       {.number = std::conditional_t<std::is_integral_v<T>, T, std::complex<double>>(x)});
  dst.expect(
      "fill with a number", [&](const Index&) { return Value::of(float(x)); },
      runtime.cast_rules(dst.scalar()));
}

void check_clear(const TestRuntime& runtime) {
  const Tensor dst = random_dst();
  clear(runtime, dst);
  const Value zero_bits = Value::load(Constant{}.bytes, Array(dst).stored);
  dst.expect("clear", [&](const Index&) { return zero_bits; });
}

}  // namespace

void check_fill(const cpu::Machine& machine, int cases) {
  for (int i = 0; i < cases / 20; ++i) {
    for (const auto check : {check_array, check_number<int64_t>, check_number<uint64_t>,
                             check_number<double>, check_clear}) {
      check(TestRuntime(machine));
    }
  }
}

}  // namespace typedcopy::checks

// sum and sum_blocks, and the folds of every real type that lie beneath them.
#include "checks.h"
#include "engine/map/execute.h"
#include "engine/map/mapping.h"
#include "engine/map/sum.h"
#include "support/contract.h"
#include "support/test_runtime.h"

namespace typedcopy::checks {
namespace {

using Complex = math::Complex<double>;

bool is_summable(const ScalarInfo& scalar) {
  return scalar.kind == Kind::Float || scalar.kind == Kind::Complex;
}

// The addends are small powers of two, which every float holds and which sum exactly in any order.
Tensor random_addends(const ScalarInfo& scalar, const Shape& sizes) {
  Tensor src = Tensor::input(scalar, sizes);
  src.assign([&](const Index&) {
    const int sign = scalar.range.is_signed && one_in(2) ? -1 : 1;
    const int real = sign * (1 << below(4)), imaginary = 1 << below(4);
    return Value::of(Complex(real, imaginary));
  });
  return src;
}

// Returns the lengths of the blocks of src that each sum to one element of dst.
Shape lengths_for(const Shape& dst, const Shape& src) {
  Shape lengths(src.size() - dst.size(), kWholeDimension);
  for (const int64_t size : dst) lengths.push_back(size == 1 ? kWholeDimension : 1);
  return lengths;
}

void expect_fold(const TestRuntime& runtime, const std::string& what, Fold fold, const Tensor& dst,
                 const Tensor& src, const Shape& lengths) {
  Grid grid(src.sizes(), lengths);
  std::vector<Complex> totals(numel(grid.sizes()), 0);
  for_each_index(src.sizes(), [&](const Index& index) {
    Complex& total = totals[grid.block_of(index).position];
    Complex x = src[index].as<Complex>();
    total = fold == Fold::Sum ? total + x : Complex(std::max(total.re, std::abs(x.re)));
  });
  // `clear` leaves bits of 0, even in a type that has no zero.
  const auto formula = [&](const Index& index) {
    return numel(src.sizes()) == 0 ? Value{&dst.scalar()} : Value::of(totals[index.position]);
  };
  dst.expect(what + " of " + src.scalar().name, formula, runtime.cast_rules(dst.scalar()));
}

void check_sum(const TestRuntime& runtime, const Shape& sizes, const Shape& kept) {
  const Tensor src = random_addends(random_scalar(is_summable), sizes);
  const Tensor dst = Tensor::plain(one_in(4) ? src.scalar() : runtime.computed(src.scalar()), kept);
  sum(runtime, dst, src);
  expect_fold(runtime, "sum", Fold::Sum, dst, src, lengths_for(kept, sizes));
}

void check_sum_blocks(const TestRuntime& runtime, const Shape& sizes, const Shape& lengths) {
  const Tensor src = random_addends(random_scalar(is_summable), sizes);
  const Tensor dst = Tensor::plain(one_in(4) ? src.scalar() : runtime.computed(src.scalar()),
                                   Grid(sizes, lengths).sizes());
  sum_blocks(runtime, lengths, dst, src);
  expect_fold(runtime, "sum_blocks", Fold::Sum, dst, src, lengths);
}

void check_fold(const TestRuntime& runtime, Fold fold) {
  const Shape sizes = random_sizes(20'000), kept = random_broadcast(sizes);
  const Tensor src = random_addends(random_scalar(is_real), sizes);
  const ScalarInfo& held = src.scalar().width == 8 ? scalar_for<double>() : scalar_for<float>();
  const Tensor dst = Tensor::plain(held, kept);
  Mapping map(runtime, sizes, dst, held);
  map.add(src, held);
  run_fold(runtime, fold, map);
  map.finish();
  expect_fold(runtime, fold == Fold::Sum ? "fold" : "amax", fold, dst, src,
              lengths_for(kept, sizes));
}

// These sums are long enough to be cut into parts, with a remainder. The random layout decides
// whether the cuts go along the runs or across them.
void check_long_sums(const cpu::Machine& machine) {
  const int64_t length = 70'000 + below(70'000), rows = 600 + below(300);
  check_sum(TestRuntime(machine), {length}, {});
  check_sum(TestRuntime(machine), {2, length}, {2, 1});
  check_sum(TestRuntime(machine), {rows, 130}, {130});
  check_sum(TestRuntime(machine), {rows / 2, 3, 270}, {3, 1});
  check_sum_blocks(TestRuntime(machine), {length}, {66'000});
  check_sum_blocks(TestRuntime(machine), {rows, 70}, {290, 1});
}

// An exact sum cannot show whether it was cut into parts. With one accumulator, this inexact sum
// would be off by 1e-4.
void check_rounding_error(const TestRuntime& runtime) {
  const int64_t rows = 100'000;
  Tensor src({&scalar_for<float>()}, {rows, 2}, {2, 1});
  src.assign([](const Index&) { return Value::of(0.1f); });
  const Tensor dst = Tensor::plain(src.scalar(), {2});
  sum(runtime, dst, src);
  const double error = dst[Index{{0}}].as<double>() / (rows * double(0.1f)) - 1;
  if (!(std::abs(error) < 1e-5)) fail("a long sum has a relative error of %g", error);
}

}  // namespace

void check_folds(const cpu::Machine& machine, int cases) {
  for (int i = 0; i < cases / 4; ++i) {
    const Shape sizes = random_shape(5000);
    check_sum(TestRuntime(machine), sizes, random_broadcast(sizes));
    check_sum_blocks(TestRuntime(machine), sizes, random_lengths(sizes));
    check_fold(TestRuntime(machine), i % 2 ? Fold::Sum : Fold::Amax);
  }
  for (int i = 0; i <= cases / 1000; ++i) check_long_sums(machine);
  check_rounding_error(TestRuntime(machine));
}

}  // namespace typedcopy::checks

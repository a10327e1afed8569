// Random maps and folds, against their functions called one element at a time.
#pragma once

#include <utility>

#include "core/fused.h"
#include "cpu/fused.h"
#include "samples.h"

namespace {

template <class T>
const Scalar* scalar_for() {
  using F = FormatOf<T>;
  return &*std::ranges::find_if(scalars, [](const Scalar& s) {
    return s.kind == F::kind && s.width == F::bytes && s.range.is_signed == IsSigned<F>;
  });
}

// Mostly of the types that have kernels of their own.
const Scalar& random_real(int width = 0) {
  for (;;) {
    const Scalar& s = scalars[below(scalars.size())];
    const bool is_real = s.kind != Kind::Opaque && s.kind != Kind::Complex;
    if (is_real && (width ? s.width == width : s.width <= 4 || below(3) == 0)) return s;
  }
}

// A map that owns its memory: for each operand, exactly as much as it reaches.
struct Sample {
  Map map;
  std::vector<int64_t> sizes = random_sizes(20'000);
  std::vector<Bytes> memory;

  Sample() {
    for (const int64_t size : sizes) map.dims[map.rank++] = {size, {}};
  }

  void add(Element element, const Scalar* seen, const std::vector<int64_t>& strides) {
    int64_t count = 1;
    for (int i = 0; i < map.rank; ++i) {
      map.dims[i].strides[map.count] = strides[i];
      count += (sizes[i] - 1) * strides[i] / element.width();
    }
    char* const data = memory.emplace_back(values(*element.scalar, count)).data();
    map.operands[map.count++] = {Source::Memory, data, element, seen, {}};
  }

  std::vector<int64_t> dense(int64_t width, int64_t repeated = 0) const {
    std::vector<int64_t> strides;
    for (int i = 0; i < map.rank; ++i) {
      strides.push_back(repeated >> i & 1 ? 0 : width);
      if (strides.back()) width *= sizes[i];
    }
    return strides;
  }

  int64_t offset(int k, int64_t index) const {
    int64_t offset = 0;
    for (int i = 0; i < map.rank; index /= sizes[i++])
      offset += index % sizes[i] * map.dims[i].strides[k];
    return offset;
  }

  template <class T>
  T read(int k, int64_t index) const {
    const Operand& operand = map.operands[k];
    if (operand.source == Source::Position) return offset(k, index);
    return value_at<T>(operand.data + offset(k, index), operand.element);
  }

  template <class T>
  static T value_at(const char* data, Element element) {
    T value;
    const Scalar* const to = scalar_for<T>();
    references[to->id][element.scalar->id](reinterpret_cast<char*>(&value), data, {{to}, element});
    return value;
  }

  // In two halves, as two threads would.
  void run(const cpu::Machine& machine, int leader, auto choose) const {
    Map simple = map;
    simple.simplify(leader);
    const cpu::MapPlan plan(machine, simple, choose(simple));
    const int64_t split = below(plan.tiles());
    plan.run(0, split);
    plan.run(split, plan.tiles());
  }
};

template <class Function>
bool map_agrees(const cpu::Machine& machine, const Scalar& to, const fused::Rule& rule) {
  constexpr int kCount = Signature<Function>::count;
  const Scalar* const seen = scalar_for<float>();
  Sample sample;
  Map& map = sample.map;
  const bool by_rows = below(2);
  for (const Scalar* scalar : {&to, &random_real()}) {
    sample.add(random_element(*scalar), seen,
               by_rows ? sample.dense(scalar->width)
                       : random_strides(sample.sizes, scalar->width, map.count > 0));
  }
  while (map.count < std::min(kCount, 4)) {
    sample.add({seen}, seen, by_rows ? sample.dense(4, 1) : random_strides(sample.sizes, 4, true));
  }
  if (kCount > 3 && below(2)) {  // no bias
    for (size_t i = 0; i < sample.memory[3].size(); ++i)
      sample.memory[3][i] = i % 4 == 3 ? 0x80 : 0;
  }
  if (kCount == 5) {
    for (int i = 0; i < map.rank; ++i) map.dims[i].strides[4] = sample.dense(1)[i];
    map.operands[map.count++] = {
        Source::Position, nullptr, {scalar_for<uint64_t>()}, scalar_for<uint64_t>(), {}};
  }
  map.saturate = below(2);
  map.parameters.set(rule);

  Bytes want = sample.memory[0];
  sample.run(machine, 0, [&](Map& simple) {
    return cpu::choose_fused(machine, fused::kIndexOf<Function>, simple);
  });
  const Element dst = map.operands[0].element;
  for (int64_t i = 0; i < map.numel(); ++i) {
    const float y = [&]<class... In, size_t... K>(List<In...>, std::index_sequence<K...>) {
      return Function{rule}(sample.read<In>(K + 1, i)...);
    }(typename Signature<Function>::Inputs{}, std::make_index_sequence<kCount - 1>{});
    char* const at = &want[sample.offset(0, i)];
    references[to.id][seen->id](at, reinterpret_cast<const char*>(&y), {dst, {seen}, map.saturate});
    if (std::isnan(Sample::value_at<float>(at, dst)) && std::isnan(sample.read<float>(0, i))) {
      std::memcpy(at, map.operands[0].data + sample.offset(0, i), to.width);  // any NaN will do
    }
  }
  if (want == sample.memory[0]) return true;
  std::printf("%s: fused function %d, scalar %d <- %d differs\n", machine.isa,
              fused::kIndexOf<Function>, to.id, map.operands[1].element.scalar->id);
  return false;
}

// Of small whole numbers, so that a sum is exact in any order.
bool fold_agrees(const cpu::Machine& machine, Fold fold) {
  const Scalar *const held = scalar_for<float>(), &from = random_real(1 << below(3));
  Sample sample;
  if (below(8) == 0)
    sample.map.dims[0].size = sample.sizes[0] = 17'001, sample.sizes.resize(sample.map.rank = 1);
  sample.add({held}, held, sample.dense(4, below(32)));
  sample.add(random_element(from), held, random_strides(sample.sizes, from.width, true));
  for (size_t at = 0; at < sample.memory[1].size(); at += from.width) {
    const float x = 1 << below(4);
    references[from.id][held->id](&sample.memory[1][at], reinterpret_cast<const char*>(&x),
                                  {sample.map.operands[1].element, {held}});
  }
  std::ranges::fill(sample.memory[0], 0);
  std::vector<float> want(sample.memory[0].size() / 4);
  for (int64_t i = 0; i < sample.map.numel(); ++i) {
    float &total = want[sample.offset(0, i) / 4], x = sample.read<float>(1, i);
    total = fold == Fold::Sum ? total + x : std::max(total, x);
  }
  sample.run(machine, 1, [&](Map& simple) { return cpu::choose_fold(machine, fold, simple); });
  if (std::memcmp(want.data(), sample.memory[0].data(), sample.memory[0].size()) == 0) return true;
  std::printf("%s: fold %d of scalar %d differs\n", machine.isa, int(fold), from.id);
  return false;
}

bool random_arithmetic_agrees(const cpu::Machine& machine) {
  using namespace fused;
  const Scalar& to = random_real();
  Rule rule{};
  rule.high = below(2) ? INFINITY : 100, rule.low = -rule.high;
  rule.epsilon = 0x1p-3, rule.finest = 0x1p-9, rule.seed = ::random_bits();
  switch (below(6)) {
    case 0: return fold_agrees(machine, below(2) ? Fold::Sum : Fold::Peak);
    case 1: return map_agrees<Scale<float, Round::AtRandom>>(machine, to, rule);
    case 2:
      rule.high = 100, rule.low = -100;
      return to.kind == Kind::Integer
                 ? map_agrees<Divide<float, Round::ToInteger>>(machine, to, rule)
                 : map_agrees<Divide<float, Round::Later>>(machine, to, rule);
    default: return map_agrees<Scale<float, Round::Later>>(machine, to, rule);
  }
}

}  // namespace

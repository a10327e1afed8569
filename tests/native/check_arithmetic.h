// Random maps and folds, against their functions called one element at a time.
#pragma once

#include <utility>

#include "engine/cpu/fused.h"
#include "formats/fused.h"
#include "samples.h"

namespace {

template <class T>
const ScalarInfo* scalar_for() {
  using F = FormatOf<T>;
  return &*std::ranges::find_if(scalars, [](const ScalarInfo& s) {
    return s.kind == F::kind && s.width == F::bytes && s.range.is_signed == IsSigned<F>;
  });
}

bool is_real(const ScalarInfo& scalar) {
  return scalar.kind != Kind::Opaque && scalar.kind != Kind::Complex;
}

const ScalarInfo& random_real(int widest = 8) {
  const ScalarInfo& scalar = scalars[below(scalars.size())];
  return is_real(scalar) && scalar.width <= widest ? scalar : random_real(widest);
}

// A map that owns its memory: for each operand, exactly as much as it reaches.
struct Sample {
  Map map;
  std::vector<int64_t> sizes;
  std::vector<Bytes> memory;

  explicit Sample(const std::vector<int64_t>& sizes) : sizes(sizes) {
    for (const int64_t size : sizes) map.dims.push_back({size, {}});
  }

  void add(Element element, const ScalarInfo* seen, const std::vector<int64_t>& strides) {
    int64_t count = 1;
    for (int i = 0; i < map.rank(); ++i) {
      map.dims[i].strides[map.count] = strides[i];
      count += (sizes[i] - 1) * strides[i] / element.width();
    }
    char* const data = memory.emplace_back(values(*element.scalar, count)).data();
    map.operands[map.count++] = {Source::Memory, data, element, seen, {}};
  }

  std::vector<int64_t> dense(int64_t width, int64_t repeated = 0) const {
    std::vector<int64_t> strides;
    for (int i = 0; i < map.rank(); ++i) {
      strides.push_back(repeated >> i & 1 ? 0 : width);
      if (strides.back()) width *= sizes[i];
    }
    return strides;
  }

  int64_t offset(int k, int64_t index) const {
    int64_t offset = 0;
    for (int i = 0; i < map.rank(); index /= sizes[i++])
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
    const ScalarInfo* const to = scalar_for<T>();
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

// dst, src, scale and bias, in any layout.
Sample scattered(const ScalarInfo& to, const ScalarInfo& from) {
  const ScalarInfo* const seen = scalar_for<float>();
  Sample sample(random_sizes(20'000));
  for (const ScalarInfo* scalar : {&to, &from, seen, seen}) {
    sample.add(random_element(*scalar), seen,
               random_strides(sample.sizes, scalar->width, sample.map.count > 0));
  }
  return sample;
}

// The same with a scale for each row, which has kernels of its own. Those take their shortest ways
// in the odd rows, which have finite values, an ordinary scale and no bias.
Sample by_rows(const ScalarInfo& to, const ScalarInfo& from) {
  const ScalarInfo* const seen = scalar_for<float>();
  Sample sample({256 + below(100), 8});
  for (const ScalarInfo* scalar : {&to, &from})
    sample.add({scalar}, seen, sample.dense(scalar->width));
  for (int k = 2; k < 4; ++k) sample.add({seen}, seen, sample.dense(4, /*repeated=*/1));
  for (int64_t row = 1; row < 8; row += 2) {
    const float terms[] = {(1 + below(9999)) / 777.f, -0.f};
    for (int k = 2; k < 4; ++k) std::memcpy(&sample.memory[k][4 * row], &terms[k - 2], 4);
    for (int64_t i = row * sample.sizes[0]; i < (row + 1) * sample.sizes[0]; ++i) {
      if (!std::isfinite(sample.read<float>(1, i)))
        std::memset(&sample.memory[1][i * from.width], 0, from.width);
    }
  }
  return sample;
}

template <class Function>
bool map_agrees(const cpu::Machine& machine, Sample sample, const fused::Rule& rule) {
  constexpr int kCount = Signature<Function>::count;
  Map& map = sample.map;
  const ScalarInfo &to = *map.operands[0].element.scalar, *const seen = scalar_for<float>();
  map.count = std::min(kCount, 4);
  if (kCount == 5) {
    for (int i = 0; i < map.rank(); ++i) map.dims[i].strides[4] = sample.dense(1)[i];
    map.operands[map.count++] = {
        Source::Position, nullptr, {scalar_for<uint64_t>()}, scalar_for<uint64_t>(), {}};
  }
  map.habits = random_habits();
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
    references[to.id][seen->id](at, reinterpret_cast<const char*>(&y), {dst, {seen}, map.habits});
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
  const ScalarInfo *const held = scalar_for<float>(), &from = random_real(4);
  Sample sample(below(8) ? random_sizes(20'000) : std::vector<int64_t>{17'001});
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

// With one of the functions of floats.
bool cast_agrees(const cpu::Machine& machine, Sample sample, int function) {
  using namespace fused;
  Rule rule{};
  rule.high = function == 0 ? INFINITY : 100, rule.low = -rule.high;
  rule.epsilon = 0x1p-3, rule.least_normal = 0x1p-6, rule.seed = ::random_bits();
  if (function < 2) return map_agrees<Scale<float, Round::Later>>(machine, std::move(sample), rule);
  if (function == 2)
    return map_agrees<Scale<float, Round::AtRandom>>(machine, std::move(sample), rule);
  return sample.map.operands[0].element.scalar->kind == Kind::Integer
             ? map_agrees<Divide<float, Round::ToInteger>>(machine, std::move(sample), rule)
             : map_agrees<Divide<float, Round::Later>>(machine, std::move(sample), rule);
}

int arithmetic_failures(const cpu::Machine& machine, int samples) {
  int failures = 0;
  for (const ScalarInfo& to : scalars) {
    for (const ScalarInfo& from : scalars) {
      if (!is_real(to) || !is_real(from)) continue;
      for (int function = 0; function < 4; ++function)
        failures += !cast_agrees(machine, by_rows(to, from), function);
    }
  }
  for (int i = 0; i < samples; ++i) {
    failures += i % 2 ? !fold_agrees(machine, below(2) ? Fold::Sum : Fold::Peak)
                      : !cast_agrees(machine, scattered(random_real(), random_real()), below(4));
  }
  return failures;
}

}  // namespace

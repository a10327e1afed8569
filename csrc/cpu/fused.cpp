#include "cpu/fused.h"

#include "core/fused.h"

namespace typedcopy::cpu {
namespace {

// Whether each row is long enough, and has one float for each operand after src.
bool scales_by_rows(const Map& map, int64_t batch) {
  const MapDim& cols = map.dims[0];
  bool fits = cols.size % batch == 0 || cols.size >= 4 * batch;
  for (int k = 2; k < map.count; ++k) {
    fits &= cols.strides[k] == 0 && map.operands[k].element == Element{map.operands[k].seen};
  }
  return fits;
}

StripKernel find_scaled(const ArithmeticTable& table, int function, const Map& map) {
  using namespace fused;
  if (map.count < 3 || !scales_by_rows(map, table.scaled_batch)) return nullptr;
  const Scalar &dst = *map.operands[0].element.scalar, &src = *map.operands[1].element.scalar;
  const ScaledKernels& kernels = table.scaled[dst.id][src.id];
  if (function == kIndexOf<Scale<float, Round::Later>>) {
    const bool clamps = map.parameters.get<Rule>().high < INFINITY;
    return clamps || !kernels.scale ? kernels.scale_and_clamp : kernels.scale;
  }
  const int divide = dst.kind == Kind::Integer ? kIndexOf<Divide<float, Round::ToInteger>>
                                               : kIndexOf<Divide<float, Round::Later>>;
  return function == divide ? kernels.divide : nullptr;
}

void take_as_stored(Operand& operand) { operand.seen = operand.element.scalar; }

}  // namespace

MapFunction choose_fused(const Machine& machine, int function, Map& map) {
  const StripKernel scaled = find_scaled(*machine.arithmetic, function, map);
  if (!scaled) return {machine.fused[function]};
  take_as_stored(map.operands[0]);
  take_as_stored(map.operands[1]);
  return {scaled, /*as_they_lie=*/0b1100};
}

MapFunction choose_fold(const Machine& machine, Fold fold, Map& map) {
  const auto find = [&](const Scalar* src) {
    const FoldKernels& kernels = machine.arithmetic->folds[src->id];
    return fold == Fold::Sum ? kernels.sum : kernels.peak;
  };
  Operand& src = map.operands[1];
  if (find(src.element.scalar)) take_as_stored(src);
  return {find(src.seen), /*as_they_lie=*/0b1, /*unbuffered_tile=*/1 << 16};
}

}  // namespace typedcopy::cpu

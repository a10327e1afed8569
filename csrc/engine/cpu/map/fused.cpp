#include "engine/cpu/map/fused.h"

#include "scalar/fused.h"

namespace typedcopy::cpu {
namespace {

using fused::kDst, fused::kSrc, fused::kScale;

bool has_dense_rows(const Map& map, int k) {
  const int64_t width = map.operands[k].stored.width();
  return map.rank() > 1 && map.dims[0].strides[k] == width &&
         map.dims[1].strides[k] == map.dims[0].size * width;
}

// Whether the rows fill batches well, and each operand after src has one value for each row.
bool scales_by_rows(const Map& map, int batch) {
  const MapDim& cols = map.dims[0];
  bool fits = cols.size % batch == 0 || cols.size >= 4 * batch ||
              (share_batches(cols.size, batch) && has_dense_rows(map, kDst) &&
               has_dense_rows(map, kSrc) && map.dims[1].size * cols.size >= 4 * batch);
  for (int k = kScale; k < map.count; ++k) fits &= cols.strides[k] == 0;
  return fits;
}

StripKernel find_scaled(const ArithmeticTable& table, int function, const Map& map) {
  using namespace fused;
  if (map.count <= kScale || !scales_by_rows(map, table.scaled_batch)) return nullptr;
  const ScalarInfo& dst = *map.operands[kDst].stored.scalar;
  const ScalarInfo& src = *map.operands[kSrc].stored.scalar;
  const ScaledKernels& kernels = table.scaled[dst.id][src.id];
  if (function == kIndexOf<Scale<float, Round::Later>>) {
    const bool clamps = map.parameters.get<Rule>().high < INFINITY;
    return clamps || !kernels.scale ? kernels.scale_and_clamp : kernels.scale;
  }
  const int divide = dst.kind == Kind::Integer ? kIndexOf<Divide<float, Round::ToInteger>>
                                               : kIndexOf<Divide<float, Round::Later>>;
  return function == divide ? kernels.divide : nullptr;
}

void take_as_stored(Operand& operand) { operand.seen = operand.stored.scalar; }

}  // namespace

MapFunction choose_fused(const Machine& machine, int function, Map& map) {
  const StripKernel scaled = find_scaled(*machine.arithmetic, function, map);
  if (!scaled) return {machine.fused[function]};
  take_as_stored(map.operands[kDst]);
  take_as_stored(map.operands[kSrc]);
  for (int k = kScale; k < map.count; ++k) map.operands[k].taken = Taken::ByRow;
  return {scaled};
}

MapFunction choose_fold(const Machine& machine, Fold fold, Map& map) {
  const auto find = [&](const ScalarInfo* src) {
    const FoldKernels& kernels = machine.arithmetic->folds[src->id];
    return fold == Fold::Sum ? kernels.sum : kernels.amax;
  };
  map.operands[kDst].taken = Taken::AsItLies;
  Operand& src = map.operands[kSrc];
  if (find(src.stored.scalar)) take_as_stored(src);
  return {find(src.seen), /*unbuffered_tile=*/1 << 16};
}

}  // namespace typedcopy::cpu

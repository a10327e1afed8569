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
  // Rows that make too small a tile cost more to start than the general kernel takes for them.
  const bool fills_tile = map.rank() <= 2 || map.dims[1].size * cols.size >= 8 * batch;
  const bool shares =
      share_batches(cols.size, batch) && has_dense_rows(map, kDst) && has_dense_rows(map, kSrc);
  bool fits = fills_tile && (cols.size >= batch || shares);
  for (int k = kScale; k < map.count; ++k)
    fits &= cols.strides[k] == 0 || map.operands[k].source == Source::Noise;
  return fits;
}

StripKernel find_scaled(const ScaledKernels& kernels, int function, const Map& map, bool by_rows) {
  using namespace fused;
  if (function == kIndexOf<Scale<float, Round::Later>>) {
    const bool clamps = map.parameters.get<Rule>().high < INFINITY || !kernels.scale;
    if (by_rows) return clamps ? kernels.scale_and_clamp : kernels.scale;
    return clamps ? kernels.scale_and_clamp_each : kernels.scale_each;
  }
  if (by_rows && function == kIndexOf<Scale<float, Round::AtRandom>>)
    return kernels.scale_at_random;
  if (by_rows && function == kIndexOf<Divide<float, Round::AtRandom>>)
    return kernels.divide_at_random;
  const bool is_whole = map.operands[kDst].stored.scalar->kind == Kind::Integer;
  const int divide =
      is_whole ? kIndexOf<Divide<float, Round::ToInteger>> : kIndexOf<Divide<float, Round::Later>>;
  if (function != divide) return nullptr;
  return by_rows ? kernels.divide : kernels.divide_each;
}

void take_as_stored(Operand& operand) { operand.seen = operand.stored.scalar; }

}  // namespace

MapFunction choose_fused(const Machine& machine, int function, Map& map) {
  if (map.count <= kScale) return {machine.fused[function]};
  const ArithmeticTable& table = *machine.arithmetic;
  const auto id = [&](int k) { return map.operands[k].stored.scalar->id; };
  const bool by_rows = scales_by_rows(map, table.scaled_batch);
  const StripKernel scaled = find_scaled(table.scaled[id(kDst)][id(kSrc)], function, map, by_rows);
  if (!scaled) return {machine.fused[function]};
  take_as_stored(map.operands[kDst]);
  take_as_stored(map.operands[kSrc]);
  for (int k = kScale; by_rows && k < map.count; ++k) {
    if (map.operands[k].source != Source::Noise) map.operands[k].taken = Taken::ByRow;
  }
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

#include "engine/map/sum.h"

#include "engine/map/execute.h"
#include "engine/map/mapping.h"

namespace typedcopy {

void sum(const Runtime& runtime, const Array& dst, const Array& src, device::FoldLaunch launch) {
  if (src.is_empty()) return clear(runtime, dst);
  const ScalarInfo& held = runtime.computed(src.scalar());
  Mapping map(runtime, src.sizes, dst, held);
  map.add(src, held);
  run_fold(runtime, Fold::Sum, map, launch);
  map.finish();
}

void sum_blocks(const Runtime& runtime, Sizes lengths, const Array& dst, const Array& src) {
  if (src.is_empty()) return clear(runtime, dst);
  const ScalarInfo& held = runtime.computed(src.scalar());
  Mapping map(runtime, src.sizes, dst, held);
  map.operands[fused::kDst].is_per_block = true;
  map.add(src, held);
  for (ScaleGrid grid(map, src.sizes, lengths); grid.next_region();)
    run_fold(runtime, Fold::Sum, map);
  map.finish();
}

}  // namespace typedcopy

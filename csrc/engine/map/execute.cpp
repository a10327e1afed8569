#include "engine/map/execute.h"

#include "engine/cpu/map/fold.h"
#include "engine/cpu/map/fused.h"
#include "engine/cpu/map/short_map.h"

namespace typedcopy {
namespace {

using fused::kDst, fused::kSrc;

Work work_of(const Map& map) {
  Work work{map.numel(), 0};
  for (int k = 0; k < map.count; ++k) work.width += map.operands[k].stored.width();
  return work;
}

// The bytes of memory that operand k touches. A broadcast element counts once.
int64_t bytes_touched(const Map& map, int k) {
  int64_t bytes = map.operands[k].source == Source::Memory ? map.operands[k].stored.width() : 0;
  for (const MapDim& dim : map.dims) bytes *= dim.strides[k] == 0 ? 1 : dim.size;
  return bytes;
}

void map_on_host(const Runtime& runtime, cpu::MapFunction function, Map& map) {
  if (cpu::run_if_short(map, function.kernel)) return;
  map.streams = cpu::should_stream(runtime.machine(), traffic_of(runtime, map));
  const cpu::MapPlan plan(runtime.machine(), map, function);
  runtime.share(plan.tiles(), work_of(map),
                [&](int64_t first, int64_t last) { plan.run(first, last); });
}

// Each pass leaves several partial results for each element of dst. The next pass folds those,
// until only one is left.
void fold_on_device(const Runtime& runtime, Fold fold, const Map& map, device::FoldLaunch launch) {
  const auto& [primitives, queue] = *runtime.device();
  std::optional<Transfer> pass(map.transfer(kDst, kSrc));
  for (Memory read;;) {
    device::FoldPlan plan = device::make_fold_plan(fold, *pass, launch);
    if (plan.parts == 1) return primitives.fold(plan, queue);

    const StoredType held = pass->cast.dst;
    const Memory parts =
        runtime.allocate(pass->layout.extent(&Dim::dst, held.width()) * plan.parts);
    plan.dst = parts.get();
    Transfer next{pass->dst, parts.get(), {}, {held, held}};
    next.layout.push({plan.parts, 0, held.width()});
    for (const Dim& dim : pass->layout) {
      if (dim.dst != 0) next.layout.push({dim.size, dim.dst, dim.dst * plan.parts});
    }
    primitives.fold(plan, queue);
    pass.emplace(next);
    read = parts;  // keeps them alive until the next pass is queued
  }
}

}  // namespace

cpu::Traffic traffic_of(const Runtime& runtime, const Map& map) {
  cpu::Traffic traffic{.written = bytes_touched(map, kDst),
                       .read = 0,
                       .threads = work_of(map).shares() < 2 ? 1 : runtime.threads(),
                       .is_tile_of_streamed = map.streams,
                       .dst = map.operands[kDst].data};
  for (int k = kSrc; k < map.count; ++k) {
    traffic.read += bytes_touched(map, k);
    if (map.operands[k].data == traffic.dst) traffic.brings_dst_into_cache = true;
  }
  return traffic;
}

void run_expression(const Runtime& runtime, const declared_kernels::Function& function,
                    const ScalarInfo& declared, Map& map) {
  map.simplify(kDst);
  if (const auto* device = runtime.device()) return function.launch_map(map, device->queue);
  const std::span operands(map.operands, map.count);
  const auto is_declared = [&](const Operand& operand) {
    return operand.stored.scalar == &declared;
  };
  if (!function.map_stored || !std::ranges::all_of(operands, is_declared)) {
    return map_on_host(runtime, {function.map_strip}, map);
  }
  for (Operand& operand : operands) operand.seen = &declared;
  map_on_host(runtime, {function.map_stored}, map);
}

void run_fused(const Runtime& runtime, int function, Map& map, const fused::Rule& rule) {
  map.parameters.set(rule);
  map.simplify(kDst);
  if (const auto* device = runtime.device()) {
    return device->primitives.fused(function, map, device->queue);
  }
  map_on_host(runtime, cpu::choose_fused(runtime.machine(), function, map), map);
}

void run_fold(const Runtime& runtime, Fold fold, Map& map, device::FoldLaunch launch) {
  map.simplify(kSrc);
  if (runtime.device()) return fold_on_device(runtime, fold, map, launch);
  fold_on_host(runtime, fold, map);
}

}  // namespace typedcopy

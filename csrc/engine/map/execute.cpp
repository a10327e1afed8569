#include "engine/map/execute.h"

#include "engine/copy/copy.h"
#include "engine/cpu/map/boxes.h"
#include "engine/cpu/map/fold.h"
#include "engine/cpu/map/fused.h"
#include "engine/cpu/map/short_map.h"

namespace typedcopy {
namespace {

using fused::kDst, fused::kSrc;

constexpr int64_t kLeastSpread = 1 << 13;  // elements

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

// The bytes from the first input's first element to its last. Where it has gaps, little of that
// stays cached.
int64_t reach_of(const Map& map) {
  int64_t bytes = 0;
  for (const MapDim& dim : map.dims)
    bytes += map.count > map.outputs ? (dim.size - 1) * dim.strides[map.outputs] : 0;
  return bytes;
}

void map_on_host(const Runtime& runtime, const cpu::ChooseFunction& choose, Map& map);

// Along a dimension in which every input repeats, so do the results. They are then computed once,
// and a copy spreads them. Returns false if there is no such dimension, or too little to gain.
bool map_once_and_spread(const Runtime& runtime, const cpu::ChooseFunction& choose,
                         const Map& map) {
  const auto repeats = [&](const MapDim& dim) {
    return std::all_of(dim.strides + kSrc, dim.strides + map.count, std::logical_not());
  };
  if (map.outputs > 1 || std::ranges::none_of(map.dims, repeats) || map.numel() < kLeastSpread)
    return false;
  const StoredType stored = map.operands[kDst].stored;
  Transfer spread{map.operands[kDst].data, nullptr, {}, {stored, stored}};
  Map once = map;
  int64_t bytes = stored.width();
  for (MapDim& dim : once.dims) {
    spread.layout.push({dim.size, dim.strides[kDst], repeats(dim) ? 0 : bytes});
    if (repeats(dim)) dim.size = 1;
    dim.strides[kDst] = bytes;
    bytes *= dim.size;
  }
  const Memory results = runtime.allocate(bytes);
  spread.src = once.operands[kDst].data = results.get();
  once.streams = false;
  once.simplify(kDst);
  map_on_host(runtime, choose, once);
  run_transfer(runtime, spread);
  return true;
}

void map_on_host(const Runtime& runtime, const cpu::ChooseFunction& choose, Map& map) {
  if (map_once_and_spread(runtime, choose, map)) return;
  const cpu::Machine& machine = runtime.machine();
  const auto run = [&](const auto& plan, int64_t tasks) {
    runtime.share(tasks, work_of(map), [&](int64_t first, int64_t last) { plan.run(first, last); });
  };
  const cpu::Traffic traffic = traffic_of(runtime, map);
  const bool is_large =
      traffic.written + std::max(traffic.read, reach_of(map)) > machine.cache_bytes;
  map.streams = map.outputs == 1 && cpu::should_stream(machine, traffic);
  if (cpu::BoxPlan::is_needed(map, is_large)) {
    const cpu::BoxPlan plan(machine, map, choose, is_large);
    return run(plan, plan.boxes());
  }
  const cpu::MapFunction function = choose(map);
  if (cpu::run_if_short(map, function.kernel)) return;
  const cpu::MapPlan plan(machine, map, function);
  run(plan, plan.tiles());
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

void run_declared(const Runtime& runtime, const declared_kernels::Loops& loops,
                  std::span<const ScalarInfo* const> declared, Map& map) {
  map.simplify(kDst);
  if (const auto* device = runtime.device()) return loops.launch(map, device->queue);
  bool takes_shorts = loops.on_shorts;
  for (size_t k = 0; k < declared.size(); ++k) {
    if (is_short_float(*declared[k])) takes_shorts &= map.operands[k].stored.scalar == declared[k];
  }
  for (size_t k = 0; takes_shorts && k < declared.size(); ++k) {
    if (is_short_float(*declared[k])) map.operands[k].seen = declared[k];
  }
  const cpu::MapFunction chosen{takes_shorts ? loops.on_shorts : loops.on_computed};
  map_on_host(runtime, [&](Map&) { return chosen; }, map);
}

void run_fused(const Runtime& runtime, int function, Map& map, const fused::Rule& rule) {
  map.parameters.set(rule);
  map.simplify(kDst);
  if (const auto* device = runtime.device()) {
    return device->primitives.fused(function, map, device->queue);
  }
  const auto choose = [&](Map& part) {
    return cpu::choose_fused(runtime.machine(), function, part);
  };
  map_on_host(runtime, std::cref(choose), map);
}

void run_fold(const Runtime& runtime, Fold fold, Map& map, device::FoldLaunch launch) {
  map.simplify(kSrc);
  if (runtime.device()) return fold_on_device(runtime, fold, map, launch);
  fold_on_host(runtime, fold, map);
}

}  // namespace typedcopy

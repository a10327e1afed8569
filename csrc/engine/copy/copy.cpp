#include "engine/copy/copy.h"

#include "engine/cpu/copy/run.h"
#include "engine/map/execute.h"
#include "engine/map/mapping.h"

namespace typedcopy {

void run_transfer(const Runtime& runtime, const Transfer& transfer, bool fresh) {
  if (const auto* device = runtime.device())
    return device->primitives.copy(transfer, device->queue);
  const cpu::Machine& machine = runtime.machine();
  const Work work{transfer.layout.numel(), transfer.cast.dst.width() + transfer.cast.src.width()};
  const int threads = work.shares() < 2 ? 1 : runtime.threads();
  const cpu::CopyPlan plan = cpu::make_plan(machine, transfer, {threads, fresh});
  runtime.share(plan.tiling.tiles, plan.tiling.ordered ? Work{} : work,
                [&](int64_t first, int64_t last) {
                  cpu::run(machine, plan, transfer.dst, transfer.src, first, last);
                });
}

void copy(const Runtime& runtime, const Array& dst, const Array& src, bool fresh) {
  if (dst.is_empty()) return;
  if (!runtime.trusts(dst.scalar(), src.scalar())) return runtime.copy_elsewhere(dst, src);
  run_transfer(runtime, transfer_between(dst, src, runtime.cast_rules(dst.scalar())), fresh);
}

void fill(const Runtime& runtime, const Array& dst, const Term& src) {
  if (src.array) return copy(runtime, dst, *src.array);
  if (dst.is_empty()) return;
  const ScalarInfo& seen = runtime.scalar<float>();
  Mapping map(runtime, dst, seen);
  map.add(*src.number, seen);
  run_fused<fused::Same>(runtime, map, {});
  map.finish();
}

void clear(const Runtime& runtime, const Array& dst) {
  if (dst.is_empty()) return;
  if (runtime.device()) return fill(runtime, dst, {.number = int64_t{0}});
  Constant zero{};
  const Transfer transfer = transfer_between(dst, {zero.bytes, dst.stored, {}, {}});
  run_transfer(runtime, transfer, /*fresh=*/true);  // what is cleared is about to be written
}

Temporary::Temporary(const Runtime& runtime, Sizes wanted, const ScalarInfo& scalar)
    : Array{},
      geometry_(2 * wanted.size()),
      memory_(runtime.allocate(numel(wanted) * scalar.width)) {
  const int rank = wanted.size();
  int64_t stride = 1;
  for (int i = rank - 1; i >= 0; --i) {
    geometry_[i] = wanted[i];
    geometry_[rank + i] = stride;
    stride *= wanted[i];
  }
  data = memory_.get();
  stored = {&scalar};
  sizes = Sizes(geometry_).first(rank);
  strides = Sizes(geometry_).last(rank);
}

}  // namespace typedcopy

#include "ops/executor.h"

#include "binding/host.h"
#include "binding/registry.h"
#include "cpu/fused.h"
#include "ops/host_fold.h"

namespace typedcopy::ops {
namespace {

// A point of a body is taken to cost as much as moving this much.
constexpr int64_t kBytesPerPoint = 16;

void map_on_host(cpu::MapFunction function, Map& map) {
  int64_t width = 0;
  for (int k = 0; k < map.count; ++k) width += map.operands[k].element.width();
  const cpu::MapPlan plan(machine(), map, function);
  share(plan.tiles(), {map.numel(), width},
        [&](int64_t first, int64_t last) { plan.run(first, last); });
}

void fold_on_device(const Port& port, Fold fold, const Transfer& transfer,
                    device::FoldLaunch launch) {
  device::FoldPlan plan = device::make_fold_plan(fold, transfer, launch);
  if (plan.parts == 1) return port.backend.fold(plan, port.queue);

  const Element held = transfer.conversion.dst;
  const Tensor parts = port.allocate(transfer.layout.extent(&Dim::dst, held.width()) * plan.parts);
  Transfer rest{transfer.dst, plan.dst = bytes_of(parts), {}, {held, held}};
  rest.layout.push({plan.parts, 0, held.width()});
  for (const Dim& dim : transfer.layout) {
    if (dim.dst != 0) rest.layout.push({dim.size, dim.dst, dim.dst * plan.parts});
  }
  port.backend.fold(plan, port.queue);
  fold_on_device(port, fold, rest, launch);
}

}  // namespace

Executor::Executor(const Tensor& any) {
  if (any.is_cpu()) return;
  guard_.reset_device(any.device());
  port_.emplace(view_of(any));
}

void Executor::map(const kernels::Function& function, const Scalar& declared, Map& map) const {
  map.simplify(0);
  if (port_) return function.launch_map(map, port_->queue);
  const std::span operands(map.operands, map.count);
  const auto is_declared = [&](const Operand& operand) {
    return operand.element.scalar == &declared;
  };
  if (!function.map_stored || !std::ranges::all_of(operands, is_declared)) {
    return map_on_host({function.map_strip}, map);
  }
  for (Operand& operand : operands) operand.seen = &declared;
  map_on_host({function.map_stored}, map);
}

void Executor::run_fused(int function, Map& map) const {
  map.simplify(0);
  if (port_) return port_->backend.fused(function, map, port_->queue);
  map_on_host(cpu::choose_fused(machine(), function, map), map);
}

void Executor::fold(Fold fold, Map& map, device::FoldLaunch launch) const {
  map.simplify(1);
  port_ ? fold_on_device(*port_, fold, map.transfer(0, 1), launch) : fold_on_host(fold, map);
}

void Executor::body(const kernels::Function& function, const Body& body, int64_t points) const {
  if (port_) return function.launch_body(body, points, port_->queue);
  // A point may be a whole row, so the size of the first input counts too.
  int64_t elements = 1;
  for (const int64_t size : body.arrays[0].size) elements *= std::max<int64_t>(size, 1);
  share(points, {std::max(points, elements), kBytesPerPoint},
        [&](int64_t first, int64_t last) { function.run_body(body, first, last); });
}

Tensor zeros(at::IntArrayRef sizes, c10::ScalarType dtype, const Tensor& model,
             c10::MemoryFormat format) {
  Tensor result = allocate(sizes, dtype, model, format);
  if (result.numel() == 0) return result;
  Mapping map(sizes, result, result.is_cpu() ? dtype : c10::kFloat);
  result.is_cpu() ? clear_on_host(map) : Executor(result).fused<fused::Zero>(map);
  map.finish();
  return result;
}

}  // namespace typedcopy::ops

#include "torch/transport/batches.h"

#include <algorithm>

#include "torch/core/geometry.h"
#include "torch/core/torch_runtime.h"
#include "torch/table/audit.h"

namespace typedcopy {
namespace {

std::optional<device::Run> as_run(const Transfer& transfer) {
  const int dst_width = transfer.cast.dst.width(), src_width = transfer.cast.src.width();
  const Layout layout = transfer.layout.in_dst_order();
  const bool is_adjacent =
      layout.rank() == 0 ||
      (layout.rank() == 1 && layout[0].dst == dst_width && layout[0].src == src_width);
  if (!is_adjacent || uintptr_t(transfer.dst) % dst_width || uintptr_t(transfer.src) % src_width) {
    return {};
  }
  return device::Run{transfer.dst, transfer.src, layout.numel()};
}

}  // namespace

bool Batches::add(const Tensor& dst, const Tensor& src) {
  if (dst.is_cpu() || dst.device() != src.device() || dst.numel() == 0 ||
      differs_from_torch(dst.scalar_type(), src.scalar_type())) {
    return false;
  }
  const Transfer transfer = prepare(view_of(dst), view_of(src));
  const auto run = as_run(transfer);
  if (!run) return false;
  auto batch = std::ranges::find_if(batches_, [&](const Batch& other) {
    return other.first->device() == dst.device() && other.cast.dst == transfer.cast.dst &&
           other.cast.src == transfer.cast.src;
  });
  if (batch == batches_.end()) batch = batches_.insert(batch, {&dst, transfer.cast, {}});
  batch->runs.push_back(*run);
  return true;
}

void Batches::launch() const {
  for (const Batch& batch : batches_) {
    const TorchRuntime runtime(*batch.first);
    runtime.device()->primitives.copy_runs(batch.runs, batch.cast, runtime.device()->queue);
  }
}

}  // namespace typedcopy

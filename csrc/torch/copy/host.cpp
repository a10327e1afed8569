#include "torch/copy/host.h"

#include <c10/core/CPUAllocator.h>

#include "engine/copy/copy.h"
#include "engine/copy/staging.h"
#include "engine/core/overlap.h"
#include "engine/cpu/copy/run.h"
#include "engine/cpu/pages.h"
#include "torch/core/checks.h"
#include "torch/core/geometry.h"
#include "torch/core/torch_runtime.h"
#include "torch/table/registry.h"

namespace typedcopy {
namespace {

// Most copies are one short run, and planning would take them longer than copying does.
[[gnu::flatten]] bool copy_short_run(View dst, View src) {
  c10::TensorImpl& to = *dst.tensor.unsafeGetTensorImpl();
  c10::TensorImpl& from = *src.tensor.unsafeGetTensorImpl();
  const ScalarInfo& dst_scalar = kTable.scalars[dst.scalar];
  const ScalarInfo& src_scalar = kTable.scalars[src.scalar];
  const int64_t count = to.numel();
  if (count != from.numel() || count > kBytesPerThread ||
      Work{count, dst_scalar.width + src_scalar.width}.shares() >= 2) {
    return false;
  }
  if (!is_plain_run(to, dst_scalar.width) || !is_plain_run(from, src_scalar.width)) return false;
  char* const out = static_cast<char*>(to.mutable_data());
  const char* const in = static_cast<const char*>(from.data());
  if (out < in + count * src_scalar.width && in < out + count * dst_scalar.width) return false;
  cpu::run_short(machine(), out, in, count,
                 {{&dst_scalar}, {&src_scalar}, cast_rules_of(dst_scalar)});
  return true;
}

}  // namespace

// Only memory from torch's allocator counts, so that a mapped file is never asked for huge pages.
bool is_fresh(const Tensor& dst) {
  return dst.is_cpu() && dst.numel() >= (1 << 16) && dst.is_non_overlapping_and_dense() &&
         dst.storage().allocator() == c10::GetDefaultCPUAllocator() &&
         cpu::is_untouched(static_cast<const char*>(dst.const_data_ptr()), dst.nbytes());
}

bool prepare_if_fresh(const Tensor& dst) {
  if (!is_fresh(dst)) return false;
  cpu::ask_for_huge_pages(bytes_of(dst), dst.nbytes());
  return true;
}

void copy_cpu(View dst, View src) {
  if (copy_short_run(dst, src)) return;
  const Transfer transfer = prepare(dst, src);
  const TorchRuntime host;
  switch (overlap(transfer)) {
    case Overlap::Identical: return;
    case Overlap::None: return run_transfer(host, transfer, prepare_if_fresh(dst.tensor));
    case Overlap::Possible:
      Staging staging = stage_overlap(transfer);
      const Memory buffer = host.allocate(staging.bytes);
      staging.pack.dst = buffer.get();
      staging.unpack.src = buffer.get();
      run_transfer(host, staging.pack, /*fresh=*/true);
      run_transfer(host, staging.unpack);
  }
}

std::string describe_on_host(const Transfer& transfer, bool fresh) {
  return cpu::describe(cpu::make_plan(machine(), transfer, {TorchRuntime().threads(), fresh}));
}

}  // namespace typedcopy

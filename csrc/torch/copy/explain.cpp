#include "torch/copy/explain.h"

#include "engine/core/overlap.h"
#include "engine/device/copy/plan.h"
#include "torch/copy/host.h"
#include "torch/core/checks.h"
#include "torch/core/geometry.h"
#include "torch/table/registry.h"
#include "torch/transport/transport.h"

namespace typedcopy {
namespace {

std::string describe_on_device(const Transfer& transfer, bool /*fresh*/ = false) {
  const char* kernel = nullptr;
  device::for_each_plan(transfer, [&](const device::CopyPlan& plan) {
    if (!kernel) kernel = device::describe(plan);
  });
  return c10::str(kernel, " kernel");
}

std::string describe_in_one_place(const Transfer& transfer, const Tensor& dst) {
  const auto describe = dst.is_cpu() ? describe_on_host : describe_on_device;
  const Overlap shared = overlap(transfer);
  if (shared == Overlap::None) return describe(transfer, is_fresh(dst));
  if (shared == Overlap::Identical) return "none: dst and src are the same elements";
  const Staging staging = stage_overlap(transfer);
  return c10::str("overlap, through a temporary of ", staging.bytes,
                  " bytes: ", describe(staging.pack, true), "; then ",
                  describe(staging.unpack, false));
}

std::string describe_staging(const Staging& staging, const char* verb, const std::string& pack,
                             const std::string& unpack) {
  return c10::str(pack, pack.empty() ? "" : "; ", verb, " ", staging.bytes, " bytes of ",
                  staging.pack.cast.dst.scalar->name, unpack.empty() ? "" : "; ", unpack);
}

std::string describe_first_piece(const Transfer& half, bool uploads) {
  const StoredType held = uploads ? half.cast.dst : half.cast.src;
  std::string text;
  for_each_piece(half.layout, uploads ? &Dim::dst : &Dim::src, held.width(), kPieceBytes,
                 [&](const Piece& piece) {
                   if (!text.empty()) return;
                   text = describe_on_host({half.dst, half.src, piece.layout, half.cast});
                 });
  return text;
}

std::string describe_crossing(const Crossing& crossing, bool uploads) {
  const Staging& staging = crossing.staging;
  const Transfer& host_half = uploads ? staging.pack : staging.unpack;
  std::string host, device;
  if (crossing.host == HostHalf::Mapped) host = describe_on_device(host_half) + " on pinned memory";
  if (crossing.host == HostHalf::Staged)
    host = "host, in pinned pieces: " + describe_first_piece(host_half, uploads);
  if (uploads ? staging.unpacks : staging.packs) {
    device = describe_on_device(uploads ? staging.unpack : staging.pack);
  }
  return (uploads ? describe_staging(staging, "upload", host, device)
                  : describe_staging(staging, "download", device, host)) +
         (crossing.waits ? "; wait" : "");
}

}  // namespace

std::string explain(const Tensor& dst, const Tensor& src, bool non_blocking) {
  check_shapes(dst, src);
  if (dst.numel() == 0) return "none: dst is empty";
  const View to = view_of(dst), from = view_of(src);
  const Transfer transfer = inspect(to, from);

  if (dst.device() == src.device()) return describe_in_one_place(transfer, dst);
  if (dst.is_cpu() || src.is_cpu()) {
    return describe_crossing(plan_crossing(transfer, to, from, non_blocking), src.is_cpu());
  }
  const Staging staging = stage_send(transfer);
  return describe_staging(staging, "send", staging.packs ? describe_on_device(staging.pack) : "",
                          staging.unpacks ? describe_on_device(staging.unpack) : "");
}

}  // namespace typedcopy

#include "torch/transport/transport.h"

#include <ATen/Context.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/DeviceGuard.h>

#include <mutex>
#include <set>

#include "engine/copy/copy.h"
#include "engine/core/overlap.h"
#include "torch/core/geometry.h"
#include "torch/core/torch_runtime.h"
#include "torch/transport/bounce.h"

namespace typedcopy {
namespace {

// Up to this size, a driver moves pageable memory faster than buffers and events could be set up.
constexpr int64_t kDirectBytes = 256 << 10;

// With a buffer for each piece, an upload need not wait for the stream. One that waits anyway uses
// only two buffers, which stay in the cache.
void upload_in_pieces(const Port& port, const Staging& staging, char* to, bool waits) {
  const Transfer& pack = staging.pack;
  const auto for_each = std::bind_front(for_each_piece, std::cref(pack.layout), &Dim::dst,
                                        pack.cast.dst.width(), kPieceBytes);
  int64_t pieces = 0;
  for_each([&](const Piece&) { ++pieces; });
  BounceRing buffers(port, std::min(staging.bytes, kPieceBytes),
                     waits ? std::min<int64_t>(pieces, 2) : pieces);
  for_each([&](const Piece& piece) {
    Bounce& bounce = buffers.next();
    bounce.wait();
    run_transfer(TorchRuntime(), {bounce.data(), pack.src + piece.offset, piece.layout, pack.cast});
    port.backend.upload(to + piece.buffer_offset, bounce.data(), piece.bytes, port.queue);
    bounce.mark_in_flight();
  });
}

void download_in_pieces(const Port& port, const Staging& staging, const char* from) {
  const Transfer& unpack = staging.unpack;
  // Pieces come in the buffer's order, so a copy whose writes must keep their order is one piece.
  const bool ordered = may_write_twice(unpack.layout.in_dst_order(), unpack.cast.dst.width());
  const int64_t piece_bytes = ordered ? staging.bytes : kPieceBytes;
  BounceRing buffers(port, std::min(staging.bytes, piece_bytes),
                     staging.bytes > piece_bytes ? 2 : 1);
  std::function<void()> finish_last = [] {};
  for_each_piece(
      unpack.layout, &Dim::src, unpack.cast.src.width(), piece_bytes, [&](const Piece& piece) {
        Bounce& bounce = buffers.next();
        port.backend.download(bounce.data(), from + piece.buffer_offset, piece.bytes, port.queue);
        bounce.mark_in_flight();
        finish_last();
        finish_last = [&bounce, &unpack, piece] {
          bounce.wait();
          run_transfer(TorchRuntime(),
                       {unpack.dst + piece.offset, bounce.data(), piece.layout, unpack.cast});
        };
      });
  finish_last();
}

// A graph replays only what went to the stream. So the host's share of a copy would go stale.
void check_capture(const Port& port, bool host_takes_part) {
  TORCH_CHECK(!host_takes_part || !port.is_capturing(),
              "while a graph is captured, a copy to or from the CPU must be non_blocking, and use "
              "memory that torch has pinned");
}

// Each of the copies below allocates all that it needs before it first writes to dst.

void upload(View dst, View src, bool non_blocking) {
  const c10::DeviceGuard guard(dst.tensor.device());
  const Port port(dst);
  auto [staging, host, pinned, waits, mapped] =
      plan_crossing(prepare(dst, src), dst, src, non_blocking);
  check_capture(port, waits || host == HostHalf::Staged);
  const Tensor buffer = staging.unpacks ? port.allocate(staging.bytes) : Tensor();
  char* const to = staging.unpacks ? bytes_of(buffer) : staging.unpack.dst;

  if (host == HostHalf::Direct) {
    port.backend.upload(to, staging.pack.src, staging.bytes, port.queue);
  } else if (host == HostHalf::Mapped) {
    port.backend.copy({to, mapped, staging.pack.layout, staging.pack.cast}, port.queue);
  } else {
    if (pinned) port.stream.synchronize();  // an earlier download may still be writing src
    upload_in_pieces(port, staging, to, waits);
  }
  if (pinned && !waits) port.keep_alive(src.tensor.storage().data_ptr());
  staging.unpack.src = to;
  if (staging.unpacks) port.backend.copy(staging.unpack, port.queue);
  if (waits) port.stream.synchronize();
}

void download(View dst, View src, bool non_blocking) {
  const c10::DeviceGuard guard(src.tensor.device());
  const Port port(src);
  auto [staging, host, pinned, waits, mapped] =
      plan_crossing(prepare(dst, src), dst, src, non_blocking);
  check_capture(port, waits || host == HostHalf::Staged);
  const Tensor buffer = staging.packs ? port.allocate(staging.bytes) : Tensor();
  const char* from = staging.pack.src;
  if (staging.packs) {
    staging.pack.dst = bytes_of(buffer);
    from = staging.pack.dst;
    port.backend.copy(staging.pack, port.queue);
  }

  if (host == HostHalf::Direct) {
    port.backend.download(staging.unpack.dst, from, staging.bytes, port.queue);
  } else if (host == HostHalf::Mapped) {
    port.backend.copy({mapped, from, staging.unpack.layout, staging.unpack.cast}, port.queue);
  } else {
    return download_in_pieces(port, staging, from);
  }
  if (waits) {
    port.stream.synchronize();
  } else {
    port.keep_alive(dst.tensor.storage().data_ptr());
  }
}

void copy_within_device(View dst, View src) {
  const c10::DeviceGuard guard(dst.tensor.device());
  const Port port(dst);
  const Transfer transfer = prepare(dst, src);
  switch (overlap(transfer)) {
    case Overlap::Identical: return;
    case Overlap::None: return port.backend.copy(transfer, port.queue);
    case Overlap::Possible:
      Staging staging = stage_overlap(transfer);
      const Tensor buffer = port.allocate(staging.bytes);
      staging.pack.dst = bytes_of(buffer);
      staging.unpack.src = staging.pack.dst;
      port.backend.copy(staging.pack, port.queue);
      port.backend.copy(staging.unpack, port.queue);
  }
}

// Only torch's allocator can open its expandable segments and memory pools to another GPU, and it
// does at torch's first copy between the two. Until then, a copy of such memory goes by way of the
// host, or fails in a graph. So torch sends the first byte of each pair's first copy.
void enable_peer_access(const Port& to, char* target, const Port& from, const char* source) {
  static std::mutex mutex;
  static std::set<std::pair<int, int>> enabled;
  const std::pair<int, int> pair(to.device.index(), from.device.index());
  if (const std::lock_guard lock(mutex); enabled.contains(pair)) return;
  const auto first_byte = [](const Port& port, const char* data) {
    return at::from_blob(const_cast<char*>(data), {1},
                         c10::TensorOptions(c10::kByte).device(port.device));
  };
  Tensor dst = first_byte(to, target);
  at::native::copy_(dst, first_byte(from, source), /*non_blocking=*/true);
  const std::lock_guard lock(mutex);
  enabled.insert(pair);
}

// Runs on the source's stream, with a barrier each way: the destination may still be using the
// memory, and must not go on before it is written.
void copy_between_devices(View dst, View src) {
  const Port to(dst), from(src);
  Staging staging = stage_send(prepare(dst, src));
  // A graph keeps the temporaries of one device only. The other's could be reused before a replay.
  TORCH_CHECK(!(staging.packs || staging.unpacks) || !from.is_capturing(),
              "while a graph is captured, a copy between devices must keep the dtype and the "
              "strides, and have no gaps");
  const Tensor packed = staging.packs ? from.allocate(staging.bytes) : Tensor();
  const Tensor arrived = staging.unpacks ? to.allocate(staging.bytes) : Tensor();
  char* const target = staging.unpacks ? bytes_of(arrived) : staging.unpack.dst;
  const char* source = staging.pack.src;

  c10::DeviceGuard guard(from.device);
  if (staging.packs) {
    staging.pack.dst = bytes_of(packed);
    source = staging.pack.dst;
    from.backend.copy(staging.pack, from.queue);
  }
  if (from.device.is_cuda()) enable_peer_access(to, target, from, source);
  from.wait_for(to);
  from.backend.send(target, to.device.index(), source, staging.bytes, from.queue);
  to.wait_for(from);

  guard.reset_device(to.device);
  staging.unpack.src = target;
  if (staging.unpacks) to.backend.copy(staging.unpack, to.queue);
}

}  // namespace

// The buffer is in the host's order, so that the device does any transposing.
Crossing plan_crossing(const Transfer& transfer, View dst, View src, bool non_blocking) {
  const bool uploads = src.tensor.is_cpu();
  const View host = uploads ? src : dst;
  const View other = uploads ? dst : src;
  const auto order = uploads ? &Dim::src : &Dim::dst;
  const StoredType on_host = uploads ? transfer.cast.src : transfer.cast.dst;
  const auto has_host_half = [&](const Staging& s) { return uploads ? s.packs : s.unpacks; };
  const bool pinned =
      at::globalContext().isPinnedPtr(host.tensor.storage().data(), other.tensor.device().type());

  // The CPU could work on pinned memory only after waiting for the stream. So in a non-blocking
  // copy it does nothing, not even a cast that would make the transfer narrower.
  if (non_blocking && pinned) {
    const Staging staging = stage(transfer, order, on_host);
    if (!has_host_half(staging)) return {staging, HostHalf::Direct, pinned, false, nullptr};
    const c10::DeviceGuard guard(other.tensor.device());
    const Port port(other);
    const char* const data = uploads ? transfer.src : transfer.dst;
    // The kernel reads later than torch would, so the memory must be certain to last.
    const bool can_map =
        is_aligned(data, *on_host.scalar) && port.keep_alive(host.tensor.storage().data_ptr());
    void* const mapped = can_map ? port.backend.address_of(data, port.queue) : nullptr;
    if (mapped) return {staging, HostHalf::Mapped, pinned, false, static_cast<char*>(mapped)};
  }

  const Staging staging = stage(transfer, order, narrower(transfer.cast, on_host));
  const bool waits = !(non_blocking && uploads);
  const bool direct = !has_host_half(staging) && waits && (pinned || staging.bytes <= kDirectBytes);
  return {staging, direct ? HostHalf::Direct : HostHalf::Staged, pinned, waits, nullptr};
}

// Within a backend, streams keep the order and the host never waits.
void copy_blocking(View dst, View src) {
  if (src.tensor.is_cpu()) return upload(dst, src, /*non_blocking=*/false);
  if (dst.tensor.is_cpu()) return download(dst, src, /*non_blocking=*/false);
  if (dst.tensor.device() == src.tensor.device()) return copy_within_device(dst, src);
  copy_between_devices(dst, src);
}

void upload_async(View dst, View src) { upload(dst, src, /*non_blocking=*/true); }

void download_async(View dst, View src) { download(dst, src, /*non_blocking=*/true); }

}  // namespace typedcopy

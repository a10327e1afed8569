// Copies that involve a device, written once for all backends: pack, transfer, unpack.
#pragma once

#include <ATen/core/Tensor.h>

#include "engine/copy/staging.h"
#include "torch/table/table.h"

namespace typedcopy {

// A pinned buffer of this size runs the bus at full speed, and is small enough to stay in cache.
inline constexpr int64_t kPieceBytes = 4 << 20;

// Who serves the half of a staged copy that lies in host memory.
enum class HostHalf {
  Direct,  // nobody: the transfer uses the tensor's memory as it is
  Mapped,  // a kernel, through the device's view of pinned memory
  Staged,  // the CPU, a piece at a time, through pinned buffers
};

// How a copy crosses between the host and a device.
struct Crossing {
  Staging staging;
  HostHalf host;
  bool pinned;
  bool waits;    // the copy has finished when the call returns
  char* mapped;  // HostHalf::Mapped: where the device sees the host's side
};

Crossing plan_crossing(const Transfer& transfer, View dst, View src, bool non_blocking);

// Stages a copy between devices. The source packs in its own order, and the destination transposes.
inline Staging stage_send(const Transfer& transfer) {
  return stage(transfer, &Dim::src, narrower(transfer.cast, transfer.cast.src));
}

}  // namespace typedcopy

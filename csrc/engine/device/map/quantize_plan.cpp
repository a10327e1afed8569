#include "engine/device/map/quantize_plan.h"

#include <algorithm>

#include "engine/device/core/packet.h"
#include "engine/device/map/map_plan.h"

namespace typedcopy::device {

using fused::kDst, fused::kSrc, fused::kScale;  // within a function, this crashes nvcc 13.0

std::optional<QuantizePlan> make_quantize_plan(const Map& map) {
  const int width = map.operands[kSrc].stored.width();
  const int packet = kPacketBytes / width;
  const MapDim& inner = map.dims[0];
  if (inner.strides[kScale] != 0 || inner.strides[kSrc] != width || inner.strides[kDst] != 1 ||
      inner.size % packet != 0 || !is_aligned(map, kSrc, packet) ||
      !is_aligned(map, kDst, packet) || map.rank() > kMaxDims) {
    return {};
  }

  Map block = map;
  std::erase_if(block.dims, [](const MapDim& dim) { return dim.strides[kScale] != 0; });
  if (block.numel() > kMaxBlockSize * kMaxHeld || !fits_32_bits(block)) return {};
  block.in_packets(packet);

  // Each thread holds half of what it could, so that more threads run, unless one block would then
  // need more than kThreads of them.
  const int packets = block.numel();
  const int most = kMaxHeld / packet;
  const int threads =
      std::max(std::min<int>(ceil_div(packets, most / 2), kThreads), int(ceil_div(packets, most)));
  const int group = std::bit_ceil(unsigned(threads));
  QuantizePlan plan{{std::max(group, kThreads), group},
                    int(ceil_div(packets, group)),
                    uint32_t(inner.strides[kNoise]),
                    {},
                    {}};
  for (const MapDim& dim : block.dims) plan.within.push(dim.size, dim.strides);
  for (const MapDim& dim : map.dims) {
    if (dim.strides[kScale] != 0) plan.outer.push(dim.size, dim.strides);
  }
  return plan;
}

}  // namespace typedcopy::device

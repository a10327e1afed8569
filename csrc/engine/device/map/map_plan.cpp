#include "engine/device/map/map_plan.h"

#include <algorithm>
#include <bit>

#include "engine/device/core/packet.h"

namespace typedcopy::device {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 30;
constexpr int64_t kMaxOffset = int64_t{1} << 31;
// From these sizes on, a second launch for the ragged ends of the rows costs less than it saves.
constexpr int64_t kLongRow = 1 << 10;
constexpr int64_t kLargeMap = 1 << 18;

int dim_to_cut(const Map& map, bool ordered) {
  const auto reach = [&](int i) {
    const auto& [size, strides] = map.dims[i];
    return (size - 1) * std::max<int64_t>(1, *std::max_element(strides, strides + map.count));
  };
  int chosen = 0;
  for (int i = 1; i < map.rank(); ++i) {
    if (reach(i) > (ordered ? 0 : reach(chosen))) chosen = i;
  }
  return chosen;
}

template <class Visit>
void visit_both(const Map& map, int dim, int64_t first_size, Visit visit) {
  Map first = map, rest = map;
  first.narrow(dim, 0, first_size);
  rest.narrow(dim, first_size, map.dims[dim].size - first_size);
  visit(first);
  visit(rest);
}

bool can_pack(const Map& map, int packet) {
  for (int k = 0; k < map.count; ++k) {
    if (map.operands[k].source != Source::Memory) continue;
    const int64_t width = map.operands[k].stored.width();
    const int64_t step = map.dims[0].strides[k];
    const bool repeats = step == 0 && map.is_input(k);
    const bool runs = step == width && packet * width <= kPacketBytes;
    if (!(repeats || runs) || !is_aligned(map, k, packet)) return false;
  }
  return true;
}

}  // namespace

bool fits_32_bits(const Map& map) {
  for (int k = 0; k < map.count; ++k) {
    int64_t offset = 0;
    for (const MapDim& dim : map.dims) offset += (dim.size - 1) * dim.strides[k];
    if (offset > kMaxOffset) return false;
  }
  return map.numel() <= kMaxElements;
}

void for_each_part(const Map& map, bool ordered, const std::function<void(const Map&)>& visit) {
  if (fits_32_bits(map)) return visit(map);
  const int dim = dim_to_cut(map, ordered);
  // The cut is at a power of two, so that the second part is aligned as the whole is.
  visit_both(map, dim, std::bit_floor(uint64_t(map.dims[dim].size - 1)),
             [&](const Map& half) { for_each_part(half, ordered, visit); });
}

bool is_aligned(const Map& map, int operand, int packet) {
  uint64_t starts = uintptr_t(map.operands[operand].data);
  for (int i = packet > 1 ? 1 : 0; i < map.rank(); ++i) starts |= map.dims[i].strides[operand];
  const int count = map.dims[0].strides[operand] == 0 ? 1 : packet;
  return starts % (count * map.operands[operand].stored.width()) == 0;
}

void for_each_launch(const Map& map, std::span<const int> packets,
                     const std::function<void(const Map&, int packet)>& launch) {
  for_each_part(map, /*ordered=*/false, [&](const Map& part) {
    const int64_t row = part.dims[0].size;
    for (const int packet : packets) {
      if (!can_pack(part, packet)) continue;
      if (row % packet == 0) return launch(part, packet);
      if (row < kLongRow || part.numel() < kLargeMap) continue;
      return visit_both(part, 0, row - row % packet, [&](const Map& piece) {
        launch(piece, piece.dims[0].size < packet ? 1 : packet);
      });
    }
    launch(part, 1);
  });
}

}  // namespace typedcopy::device

#include "engine/cpu/map/boxes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/cpu/copy/run.h"
#include "engine/cpu/scratch.h"

namespace typedcopy::cpu {
namespace {

constexpr int64_t kBoxBytes = 512 << 10;  // of all the packed inputs together
constexpr int64_t kSrcRunBytes = 512;
// Where memory sets the pace, a copy fetches runs that are shorter than this sooner than a kernel
// that computes does.
constexpr int64_t kShortRunBytes = 1024;

// Whether an input is read in another order than it is stored in.
bool is_permuted(const Map& map, int k) {
  int64_t last = 0;
  for (const MapDim& dim : map.dims) {
    if (dim.strides[k] == 0) continue;
    if (dim.strides[k] < last) return true;
    last = dim.strides[k];
  }
  return false;
}

// Whether an input has a break early in a run of dst, so that it makes the rows or the tiles short.
bool breaks_early(const Map& map, int k) {
  const auto continues = [&](int operand, int i) {
    return map.dims[i + 1].strides[operand] == map.dims[i].strides[operand] * map.dims[i].size;
  };
  int64_t run = 1;
  for (int i = 0; i + 1 < map.rank() && continues(0, i); ++i) {
    run *= map.dims[i].size;
    if (run >= kLeastTile) break;
    if (!continues(k, i)) return true;
  }
  return false;
}

bool needs_packing(const Map& map, int k, bool is_large) {
  if (map.operands[k].source != Source::Memory || map.rank() == 1) return false;
  const int64_t inner = map.dims[0].strides[k];
  const auto is_nearer = [&](const MapDim& dim) {
    return 0 < dim.strides[k] && dim.strides[k] < inner;
  };
  if (std::ranges::any_of(map.dims, is_nearer)) return true;
  const bool is_scattered = is_large && inner > 0 && map.dims[0].size * inner < kShortRunBytes;
  if (has_long_rows(map) && !is_scattered) return false;
  // A later input that repeats is a scale or the like, whose buffer serves many tiles as it is.
  const auto repeats = [&](const MapDim& dim) { return dim.strides[k] == 0; };
  const bool is_scale = k > map.outputs && std::ranges::any_of(map.dims, repeats);
  return is_permuted(map, k) || (!is_scale && breaks_early(map, k));
}

}  // namespace

bool BoxPlan::is_needed(const Map& map, bool is_large) {
  for (int k = map.outputs; k < map.count; ++k) {
    if (needs_packing(map, k, is_large)) return true;
  }
  return false;
}

BoxPlan::BoxPlan(const Machine& machine, const Map& map, const ChooseFunction& choose,
                 bool is_large)
    : machine_(machine), map_(map), choose_(choose), is_large_(is_large) {
  int64_t width = 0;
  int leader = 0;  // the first packed input, whose order the boxes respect
  for (int k = map.count - 1; map.is_input(k); --k) {
    if (!needs_packing(map, k, is_large)) continue;
    is_packed_[k] = true;
    width += map.operands[k].stored.width();
    leader = k;
  }
  const int64_t most = kBoxBytes / std::max<int64_t>(width, 2);

  int dst_order[kMaxRank], src_order[kMaxRank];
  std::iota(dst_order, dst_order + map.rank(), 0);
  std::iota(src_order, src_order + map.rank(), 0);
  // Subtracting 1 as unsigned makes a stride of 0 sort last.
  std::ranges::sort(src_order, src_order + map.rank(), {},
                    [&](int i) { return uint64_t(map.dims[i].strides[leader] - 1); });
  std::fill_n(extents_, map.rank(), 1);
  grow(src_order, std::max<int64_t>(kSrcRunBytes / map.operands[leader].stored.width(), 32),
       most / 4);
  grow(dst_order, most, most);
  for (int i = 0; i < map.rank(); ++i) boxes_ *= ceil_div(map.dims[i].size, extents_[i]);
}

// Lengthens the box until a run along the dimensions in this order has `run` elements, or the box
// has `most`.
void BoxPlan::grow(const int* order, int64_t run, int64_t most) {
  for (int at = 0; at < map_.rank() && run > 1; ++at) {
    const int64_t size = map_.dims[order[at]].size;
    int64_t& extent = extents_[order[at]];
    elements_ /= extent;
    const int64_t room = std::max<int64_t>(most / elements_, 1);
    // Equal parts leave no sliver at the end, and whole batches no ragged rows.
    int64_t wanted = ceil_div(size, std::max({size / run, ceil_div(size, room), int64_t{1}}));
    if (wanted < size && wanted > kMaxBatch / 2) {
      wanted = std::min(ceil_div(wanted, kMaxBatch / 2), room / (kMaxBatch / 2)) * (kMaxBatch / 2);
    }
    extent = std::clamp(wanted, extent, size);
    elements_ *= extent;
    if (extent < size) return;
    run = ceil_div(run, extent);
  }
}

// Copies an input of the box to a dense buffer, and makes the box read that instead.
void BoxPlan::pack(Map& box, int k, char* buffer) const {
  Operand& operand = box.operands[k];
  const StoredType plain{operand.stored.scalar};
  Transfer transfer{buffer, operand.data, {}, {plain, plain}};
  int64_t dense = plain.width();
  for (MapDim& dim : box.dims) {
    transfer.layout.push({dim.size, dense, dim.strides[k]});
    dim.strides[k] = dense;
    dense *= dim.size;
  }
  const CopyPlan plan = make_plan(machine_, transfer, {.is_tile_of_large = is_large_});
  cpu::run(machine_, plan, buffer, operand.data, 0, plan.tiling.tiles);
  operand.data = buffer;
}

void BoxPlan::run(int64_t first, int64_t last) const {
  struct Memory {
    alignas(kCacheLine) char buffers[kBoxBytes + kMaxOperands * kCacheLine];
  };
  Map box;
  int64_t sizes[kMaxRank] = {};  // of the last box
  for (int64_t index = first; index < last; ++index) {
    box = map_;
    bool is_alike = true;
    for (int64_t i = 0, rest = index; i < map_.rank(); ++i) {
      const int64_t size = map_.dims[i].size, count = ceil_div(size, extents_[i]);
      const int64_t start = rest % count * extents_[i];
      box.narrow(i, start, std::min(extents_[i], size - start));
      is_alike &= std::exchange(sizes[i], box.dims[i].size) == box.dims[i].size;
      rest /= count;
    }
    char* buffer = scratch<Memory>().buffers;
    for (int k = box.outputs; k < box.count; ++k) {
      if (!is_packed_[k]) continue;
      pack(box, k, buffer);
      buffer += ceil_div(elements_ * box.operands[k].stored.width(), kCacheLine) * kCacheLine;
    }
    box.simplify(0);
    const MapPlan plan(machine_, box, choose_(box));
    plan.run(0, plan.tiles(), /*resumes=*/is_alike);
  }
}

}  // namespace typedcopy::cpu

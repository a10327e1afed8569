#include "engine/cpu/map/plan.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "engine/cpu/copy/run.h"
#include "engine/cpu/scratch.h"

namespace typedcopy::cpu {
namespace {

// The size of all buffers together. They fit the first-level cache, except for a transpose, which
// needs long runs on both sides.
constexpr int64_t kRunBytes = 16 << 10;
constexpr int64_t kTransposedBytes = 96 << 10;
// Further room for the buffers of the operands that are taken by row.
constexpr int64_t kByRowBytes = 8 << 10;

}  // namespace

// One operand's part of a tile, dense and as the function sees it.
class MapPlan::Buffer {
 public:
  char* data;
  int64_t pitch;

  void reshape(const MapPlan& plan, int k, const int64_t* extent) {
    const Map& map = plan.map_;
    const Operand& operand = map.operands[k];
    const int width = operand.seen->width;
    const bool repeats = plan.by_rows_ && k > 0 && map.rank() > 1 && map.dims[1].strides[k] == 0;
    const int64_t cols = operand.taken == Taken::ByRow ? 1 : extent[0];
    pitch = repeats ? 0 : cols * width;

    Transfer transfer{nullptr, nullptr, {}, {{operand.seen}, operand.stored, map.cast_rules}};
    if (k == 0) std::swap(transfer.cast.dst, transfer.cast.src);
    count_ = 1;
    for (int i = 0; i < (repeats ? 1 : plan.spanned_); ++i) {
      const int64_t size = i == 0 ? cols : extent[i];
      const int64_t own = count_ * width, other = map.dims[i].strides[k];
      transfer.layout.push({size, k == 0 ? other : own, k == 0 ? own : other});
      count_ *= size;
    }
    held_.reset();
    if (operand.source == Source::Position) {
      list_offsets(transfer.layout, &Dim::src, 0, count_, reinterpret_cast<int64_t*>(data));
      held_ = 0;
    } else if (k == 0 && map.streams) {
      transfer.dst = plan.least_aligned_tile();
      new (&copy_) CopyPlan(make_plan(plan.machine_, transfer, {.is_tile_of_streamed = true}));
    } else {
      new (&copy_) CopyPlan(make_plan(plan.machine_, transfer));  // in place, as a plan is large
    }
  }

  void load(const Machine& machine, const Operand& operand, int64_t offset) {
    if (operand.source == Source::Position) offset += operand.constant.get<int64_t>();
    if (held_ == offset) return;
    if (operand.source == Source::Position) {
      const uint64_t step = offset - *held_;
      using Line [[gnu::vector_size(kCacheLine)]] = uint64_t;  // a buffer is whole lines
      const int64_t lines = ceil_div(count_ * sizeof step, sizeof(Line));
      for (Line& positions : std::span(reinterpret_cast<Line*>(data), lines)) positions += step;
    } else {
      const char* const src =
          operand.source == Source::Memory ? operand.data : operand.constant.bytes;
      cpu::run(machine, copy_, data, src + offset, 0, copy_.tiling.tiles);
    }
    held_ = offset;
  }

  void store(const Machine& machine, char* dst) const {
    cpu::run(machine, copy_, dst, data, 0, copy_.tiling.tiles);
  }

 private:
  CopyPlan copy_;
  std::optional<int64_t> held_;  // the offset in the input of the part that the buffer holds
  int64_t count_;
};

MapPlan::MapPlan(const Machine& machine, Map& map, MapFunction function)
    : machine_(machine),
      map_(map),
      function_(function),
      by_rows_(std::any_of(map.operands, map.operands + map.count,
                           [](const Operand& operand) { return operand.taken != Taken::InRuns; }) ||
               map.dims[0].size >= kMinRow) {
  const bool transposes = by_rows_ && bring_rows_forward();
  int64_t width = 0, by_row_width = 0;
  for (int k = 0; k < map.count; ++k) {
    if (needs_no_buffer(k)) continue;
    is_buffered_[k] = true;
    if (map.operands[k].taken == Taken::ByRow) {
      by_row_width += map.operands[k].seen->width;
    } else {
      width += map.operands[k].seen->width;
    }
  }
  const int64_t bytes = transposes ? kTransposedBytes : kRunBytes;
  int64_t elements = width ? bytes / width : function.unbuffered_tile;
  if (by_row_width) elements = std::min(elements, kByRowBytes / by_row_width * map.dims[0].size);
  const int64_t rows = transposes ? std::min<int64_t>(map.dims[1].size, kMaxBatch) : 1;
  size_tile(elements, std::max<int64_t>(kMaxBatch, elements / rows));
}

// If an input runs along some dimension other than the columns, that dimension becomes the rows.
bool MapPlan::bring_rows_forward() {
  MapDim* const dims = map_.dims.data();
  for (int k = 1; k < map_.count; ++k) {
    if (map_.operands[k].source != Source::Memory) continue;
    int best = 0;
    for (int i = 1; i < map_.rank(); ++i) {
      if (dims[i].strides[k] > 0 && dims[i].strides[k] < dims[best].strides[k]) best = i;
    }
    if (best == 0) continue;
    std::rotate(dims + 1, dims + best, dims + best + 1);
    return true;
  }
  return false;
}

bool MapPlan::needs_no_buffer(int k) const {
  const Operand& operand = map_.operands[k];
  if (operand.taken == Taken::AsItLies) return true;
  if (operand.taken == Taken::ByRow) return operand.stored == StoredType{operand.seen};
  if (operand.source != Source::Memory || !is_aligned(operand.data, *operand.seen) ||
      !Cast{{operand.seen}, operand.stored}.keeps_bits()) {
    return false;
  }
  int64_t dense = operand.seen->width;
  for (int i = 0; i < (by_rows_ ? 1 : map_.rank()); ++i) {
    if (map_.dims[i].strides[k] != dense) return false;
    dense *= map_.dims[i].size;
  }
  return true;
}

void MapPlan::size_tile(int64_t elements, int64_t max_cols) {
  bool has_room = true;
  for (int i = 0; i < map_.rank(); ++i) {
    const int64_t size = map_.dims[i].size;
    tile_[i] = 1;
    if (has_room) {
      int64_t room = i == 0 ? max_cols : elements;
      if (room > kMaxBatch) room -= room % kMaxBatch;
      tile_[spanned_++] = std::clamp<int64_t>(room, 1, size);
      elements /= tile_[i];
      has_room = by_rows_ ? i == 0 : tile_[i] == size;
    }
    tiles_ *= ceil_div(size, tile_[i]);
  }
}

// One copy plan stores all tiles, so it may count only on the alignment that they have in common.
char* MapPlan::least_aligned_tile() const {
  uintptr_t address = uintptr_t(map_.operands[0].data);
  for (int i = 0; i < map_.rank(); ++i) {
    if (tile_[i] < map_.dims[i].size) address |= tile_[i] * map_.dims[i].strides[0];
  }
  return reinterpret_cast<char*>(address);
}

void MapPlan::run(int64_t first, int64_t last) const {
  const Map& map = map_;
  struct Memory {
    alignas(kCacheLine) char arena[kTransposedBytes + kByRowBytes + kMaxOperands * kCacheLine];
    Buffer buffers[kMaxOperands];
  };
  auto& [arena, buffers] = scratch<Memory>();
  int64_t elements = 1;
  for (int i = 0; i < spanned_; ++i) elements *= tile_[i];
  int64_t used = 0;
  for (int k = 0; k < map.count; ++k) {
    if (!is_buffered_[k]) continue;
    buffers[k].data = arena + used;
    const int64_t held = map.operands[k].taken == Taken::ByRow ? elements / tile_[0] : elements;
    used += ceil_div(held * map.operands[k].seen->width, kCacheLine) * kCacheLine;
  }

  int64_t at[kMaxRank], extent[kMaxRank];
  for (int64_t i = 0, rest = first; i < map.rank(); ++i) {
    const int64_t count = ceil_div(map.dims[i].size, tile_[i]);
    at[i] = rest % count * tile_[i];
    extent[i] = 0;
    rest /= count;
  }
  Strip strip;
  strip.parameters = &map.parameters;
  strip.cast_rules = map.cast_rules;
  strip.streams = map.streams && !is_buffered_[0];

  for (int64_t index = first; index < last; ++index) {
    bool reshaped = false;
    strip.rows = strip.cols = 1;
    for (int i = 0; i < spanned_; ++i) {
      const int64_t now = std::min(tile_[i], map.dims[i].size - at[i]);
      reshaped |= extent[i] != now;
      extent[i] = now;
      if (by_rows_ && i == 1) {
        strip.rows *= now;
      } else {
        strip.cols *= now;
      }
    }

    char* dst = nullptr;
    for (int k = 0; k < map.count; ++k) {
      const Operand& operand = map.operands[k];
      int64_t offset = 0;
      for (int i = 0; i < map.rank(); ++i) offset += at[i] * map.dims[i].strides[k];
      if (k == 0) dst = operand.data + offset;
      if (is_buffered_[k]) {
        if (reshaped) buffers[k].reshape(*this, k, extent);
        if (k > 0) buffers[k].load(machine_, operand, offset);
        strip.operands[k] = {buffers[k].data, {buffers[k].pitch, operand.seen->width}};
      } else if (operand.source == Source::Constant) {
        strip.operands[k] = {const_cast<char*>(operand.constant.bytes), {}};
      } else {
        const int64_t pitch = map.rank() > 1 ? map.dims[1].strides[k] : 0;
        strip.operands[k] = {operand.data + offset, {pitch, map.dims[0].strides[k]}};
      }
    }
    function_.kernel(strip);
    if (is_buffered_[0]) buffers[0].store(machine_, dst);

    for (int i = 0; i < map.rank(); ++i) {
      at[i] += tile_[i];
      if (at[i] < map.dims[i].size) break;
      at[i] = 0;
    }
  }
  if (strip.streams) machine_.moves->drain();
}

}  // namespace typedcopy::cpu

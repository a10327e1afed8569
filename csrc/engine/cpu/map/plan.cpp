#include "engine/cpu/map/plan.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "engine/cpu/copy/run.h"
#include "engine/cpu/scratch.h"

namespace typedcopy::cpu {
namespace {

// The size of all buffers together, which fit the first-level cache.
constexpr int64_t kRunBytes = 16 << 10;
// Further room for the buffers of the operands that are taken by row.
constexpr int64_t kByRowBytes = 8 << 10;

}  // namespace

// One operand's part of a tile, dense and as the function sees it.
class MapPlan::Buffer {
 public:
  char* data;
  int64_t pitch;

  // Along a dimension in which an input repeats, the buffer keeps the size of a whole tile. So it
  // also serves a ragged one, and need not be filled again.
  void reshape(const MapPlan& plan, int k, const int64_t* ragged, bool is_new) {
    const Map& map = plan.map_;
    const bool is_input = map.is_input(k);
    int64_t extent[kMaxRank], elements = 1;
    for (int i = 0; i < plan.spanned_; ++i) {
      extent[i] = is_input && map.dims[i].strides[k] == 0 ? plan.tile_[i] : ragged[i];
      elements *= extent[i];
    }
    const std::pair shape(extent[0], elements);
    if (std::exchange(shape_, shape) == shape && !is_new) return;

    const Operand& operand = map.operands[k];
    const int width = operand.seen->width;
    const bool repeats = plan.by_rows_ && is_input && map.rank() > 1 && map.dims[1].strides[k] == 0;
    const int64_t cols = operand.taken == Taken::ByRow ? 1 : extent[0];
    pitch = repeats ? 0 : cols * width;

    Transfer transfer{nullptr, nullptr, {}, {{operand.seen}, operand.stored, operand.cast_rules}};
    if (!is_input) std::swap(transfer.cast.dst, transfer.cast.src);
    count_ = 1;
    for (int i = 0; i < (repeats ? 1 : plan.spanned_); ++i) {
      const int64_t size = i == 0 ? cols : extent[i];
      const int64_t own = count_ * width, other = map.dims[i].strides[k];
      transfer.layout.push({size, is_input ? own : other, is_input ? other : own});
      count_ *= size;
    }
    held_ = nullptr;
    if (operand.source == Source::Noise) {
      row_step_ = plan.by_rows_ && map.rank() > 1 ? map.dims[1].strides[k] : 0;
      cols_ = row_step_ && row_step_ != cols ? cols : count_;
      offsets_ = nullptr;
      if (plan.lists_positions(k)) {
        offsets_ = reinterpret_cast<int64_t*>(data) + ceil_div(count_ * width, sizeof(int64_t));
        list_offsets(transfer.layout, &Dim::src, 0, count_, offsets_);
      }
    } else if (k == 0 && map.streams) {
      transfer.dst = plan.least_aligned_tile();
      new (&copy_) CopyPlan(make_plan(plan.machine_, transfer, {.is_tile_of_streamed = true}));
    } else {
      new (&copy_) CopyPlan(make_plan(plan.machine_, transfer));  // in place, as a plan is large
    }
  }

  void load(const Machine& machine, const Operand& operand, int64_t offset, bool is_reused) {
    if (operand.source == Source::Noise) return draw(machine.arithmetic->noise, operand, offset);
    const char* const src =
        operand.source == Source::Memory ? operand.data : operand.constant.bytes;
    if (held_ == src + offset) return;
    cpu::run(machine, copy_, data, src + offset, 0, copy_.tiling.tiles);
    if (is_reused) held_ = src + offset;
  }

  void store(const Machine& machine, char* dst) const {
    cpu::run(machine, copy_, dst, data, 0, copy_.tiling.tiles);
  }

 private:
  void draw(const NoiseKernels& kernels, const Operand& operand, int64_t offset) const {
    const auto [seed, first] = operand.constant.get<NoiseStart>();
    Noise* const noise = reinterpret_cast<Noise*>(data);
    if (offsets_) return kernels.listed(seed, first + offset, offsets_, count_, noise);
    for (int64_t at = 0; at < count_; at += cols_, offset += row_step_)
      kernels.run(seed, first + offset, cols_, noise + at);
  }

  CopyPlan copy_;
  const char* held_;                   // the part of a repeating input that the buffer holds
  std::pair<int64_t, int64_t> shape_;  // the tile's columns and elements
  int64_t count_;
  // The positions of noise are listed, or else lie in runs of `cols_` that are `row_step_` apart.
  int64_t* offsets_;
  int64_t cols_, row_step_;
};

MapPlan::MapPlan(const Machine& machine, const Map& map, MapFunction function)
    : machine_(machine),
      map_(map),
      function_(function),
      by_rows_(std::any_of(map.operands, map.operands + map.count,
                           [](const Operand& operand) { return operand.taken != Taken::InRuns; }) ||
               has_long_rows(map)) {
  int64_t width = 0, by_row_width = 0;
  for (int k = 0; k < map.count; ++k) {
    if (needs_no_buffer(k)) continue;
    is_buffered_[k] = true;
    repeats_[k] =
        std::ranges::any_of(map.dims, [&](const MapDim& dim) { return dim.strides[k] == 0; });
    if (map.operands[k].taken == Taken::ByRow) {
      by_row_width += map.operands[k].seen->width;
    } else {
      width += buffer_width(k);
    }
  }
  int64_t elements = width ? kRunBytes / width : function.unbuffered_tile;
  if (by_row_width) elements = std::min(elements, kByRowBytes / by_row_width * map.dims[0].size);
  size_tile(elements);
  order_loops();
}

// Whether the positions of a noise operand do not follow each other along a tile's rows.
bool MapPlan::lists_positions(int k) const {
  return map_.operands[k].source == Source::Noise && !is_dense_in_rows(k, 1);
}

bool MapPlan::is_dense_in_rows(int k, int64_t stride) const {
  for (int i = 0; i < (by_rows_ ? 1 : map_.rank()); ++i) {
    if (map_.dims[i].strides[k] != stride) return false;
    stride *= map_.dims[i].size;
  }
  return true;
}

int64_t MapPlan::buffer_width(int k) const {
  return map_.operands[k].seen->width + (lists_positions(k) ? sizeof(int64_t) : 0);
}

bool MapPlan::needs_no_buffer(int k) const {
  const Operand& operand = map_.operands[k];
  if (operand.taken == Taken::AsItLies) return true;
  if (operand.taken == Taken::ByRow) return operand.stored == StoredType{operand.seen};
  return operand.source == Source::Memory && is_aligned(operand.data, *operand.seen) &&
         Cast{{operand.seen}, operand.stored}.keeps_bits() &&
         is_dense_in_rows(k, operand.seen->width);
}

void MapPlan::size_tile(int64_t elements) {
  bool has_room = true;
  for (int i = 0; i < map_.rank(); ++i) {
    const int64_t size = map_.dims[i].size;
    tile_[i] = 1;
    if (has_room) {
      int64_t room = elements;
      if (kMaxBatch < room && room < size) room -= room % kMaxBatch;
      tile_[spanned_++] = std::clamp<int64_t>(room, 1, size);
      elements /= tile_[i];
      has_room = by_rows_ ? i == 0 : tile_[i] == size;
    }
    tiles_ *= ceil_div(size, tile_[i]);
  }
}

// Tiles come in dst's order, but for one case. A step along the dimension that tiles cut may make
// a buffer plan its copy anew, at a ragged end, or load another part of a scale. If that would be
// frequent, that dimension is walked last. A fold keeps its order, which decides how a sum rounds.
void MapPlan::order_loops() {
  std::iota(loops_, loops_ + map_.rank(), 0);
  if (map_.operands[0].taken == Taken::AsItLies) return;
  int cut = 0;
  while (cut < spanned_ && tile_[cut] == map_.dims[cut].size) ++cut;
  if (cut == spanned_) return;
  const MapDim& dim = map_.dims[cut];
  const bool is_often_ragged = dim.size % tile_[cut] != 0 && dim.size < 8 * tile_[cut];
  for (int k = 0; k < map_.count; ++k) {
    if (is_buffered_[k] && dim.strides[k] != 0 && (is_often_ragged || repeats_[k])) {
      std::rotate(loops_ + cut, loops_ + cut + 1, loops_ + map_.rank());
      return;
    }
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

void MapPlan::run(int64_t first, int64_t last, bool resumes) const {
  const Map& map = map_;
  struct Memory {
    alignas(kCacheLine) char arena[kRunBytes + kByRowBytes + 4 * kMaxOperands * kCacheLine];
    Buffer buffers[kMaxOperands];
    int64_t extent[kMaxRank];  // of the tile that the buffers are shaped for
  };
  auto& [arena, buffers, extent] = scratch<Memory>();
  int64_t elements = 1;
  for (int i = 0; i < spanned_; ++i) elements *= tile_[i];
  int64_t used = 0;
  for (int k = 0; k < map.count; ++k) {
    if (!is_buffered_[k]) continue;
    buffers[k].data = arena + used;
    const int64_t held = map.operands[k].taken == Taken::ByRow ? elements / tile_[0] : elements;
    used += ceil_div(held * buffer_width(k) + sizeof(int64_t), kCacheLine) * kCacheLine;
  }

  if (!resumes) std::fill_n(extent, spanned_, 0);
  int64_t at[kMaxRank];
  for (int64_t level = 0, rest = first; level < map.rank(); ++level) {
    const int i = loops_[level];
    const int64_t count = ceil_div(map.dims[i].size, tile_[i]);
    at[i] = rest % count * tile_[i];
    rest /= count;
  }
  Strip strip;
  strip.parameters = &map.parameters;
  strip.cast_rules = map.operands[0].cast_rules;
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

    char* outputs[kMaxOutputs];
    for (int k = 0; k < map.count; ++k) {
      const Operand& operand = map.operands[k];
      int64_t offset = 0;
      for (int i = 0; i < map.rank(); ++i) offset += at[i] * map.dims[i].strides[k];
      if (!map.is_input(k)) outputs[k] = operand.data + offset;
      if (is_buffered_[k]) {
        if (reshaped) buffers[k].reshape(*this, k, extent, index == first && !resumes);
        if (map.is_input(k)) buffers[k].load(machine_, operand, offset, repeats_[k]);
        strip.operands[k] = {buffers[k].data, {buffers[k].pitch, operand.seen->width}};
      } else if (operand.source == Source::Constant) {
        strip.operands[k] = {const_cast<char*>(operand.constant.bytes), {}};
      } else {
        const int64_t pitch = map.rank() > 1 ? map.dims[1].strides[k] : 0;
        strip.operands[k] = {operand.data + offset, {pitch, map.dims[0].strides[k]}};
      }
    }
    function_.kernel(strip);
    for (int k = 0; k < map.outputs; ++k) {
      if (is_buffered_[k]) buffers[k].store(machine_, outputs[k]);
    }

    for (const int i : std::span(loops_, map.rank())) {
      at[i] += tile_[i];
      if (at[i] < map.dims[i].size) break;
      at[i] = 0;
    }
  }
  if (strip.streams) machine_.moves->drain();
}

}  // namespace typedcopy::cpu

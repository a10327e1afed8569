#include "engine/blocks/tiles.h"

#include <algorithm>

#include "engine/blocks/codec.h"
#include "engine/copy/copy.h"
#include "engine/cpu/copy/run.h"

namespace typedcopy::blocks {
namespace {

constexpr int kPosition = kOperands;

// The number of elements in a tile, whose buffers should stay in the second-level cache.
constexpr int64_t kHostTile = 1 << 16, kDeviceTile = 1 << 23;
// On the CPU, a row of this many elements is worth a call of its own.
constexpr int64_t kLongRow = 2048;
// The length of a tile's rows when the values are transposed, and so adjacent across rows.
constexpr int64_t kTransposedRow = 256;

constexpr int kPacketBytes = 16;

}  // namespace

// Runs tiles one after the other, with buffers of its own.
class Tiles::Worker {
 public:
  Worker(const Tiles& tiles, const Box& whole, bool streams)
      : tiles_(tiles), map_(tiles.map_), whole_(whole), streams_(streams) {}

  void run(int64_t index, const std::function<void(const Tile&)>& kernel) {
    int64_t offsets[kOperands + 1] = {};
    int64_t grains = 1;
    for (int i = 0; i < map_.rank(); ++i) {
      const MapDim& dim = map_.dims[i];
      const int64_t count = ceil_div(dim.size, whole_[i]);
      const int64_t start = index % count * whole_[i];
      index /= count;
      box_[i] = std::min(whole_[i], dim.size - start);
      grains *= box_[i];
      for (int k = 0; k <= kPosition; ++k) offsets[k] += start * dim.strides[k];
    }

    Tile tile{{}, grains * tiles_.grain_ / tiles_.length_, uint64_t(offsets[kPosition]), streams_};
    char* staged[kOperands] = {};
    for (int k = 0; k < kOperands; ++k) {
      if (tiles_.sides_[k].bytes == 0) continue;
      char* const data = map_.operands[k].data;
      if (data && tiles_.is_run(k, data + offsets[k], box_)) {
        tile.operands[k] = data + offsets[k];
        continue;
      }
      tile.operands[k] = buffer(k);
      if (!data) continue;
      staged[k] = data + offsets[k];
      if (tiles_.sides_[k].is_written) {
        tile.streams = false;
      } else {
        move(k, staged[k]);
      }
    }
    kernel(tile);
    for (int k = 0; k < kOperands; ++k) {
      if (staged[k] && tiles_.sides_[k].is_written) move(k, staged[k]);
    }
  }

 private:
  char* buffer(int k) {
    if (!buffers_[k]) {
      const int64_t grains = numel(Sizes(whole_).first(map_.rank()));
      buffers_[k] = tiles_.runtime_.allocate(grains * tiles_.sides_[k].bytes);
    }
    return buffers_[k].get();
  }

  // Copies the operand's box, which begins at `start`, into its buffer, or back if it is written.
  void move(int k, char* start) const {
    const Side& side = tiles_.sides_[k];
    const Runtime& runtime = tiles_.runtime_;
    const StoredType stored = map_.operands[k].stored;
    const StoredType seen{map_.operands[k].seen};
    Transfer transfer;
    transfer.dst = side.is_written ? start : buffers_[k].get();
    transfer.src = side.is_written ? buffers_[k].get() : start;
    transfer.cast = side.is_written ? Cast{stored, seen} : Cast{seen, stored};
    int64_t dense = seen.width();
    const auto push = [&](int64_t size, int64_t stride) {
      transfer.layout.push(side.is_written ? Dim{size, stride, dense} : Dim{size, dense, stride});
      dense *= size;
    };
    push(side.elements, side.stride);
    for (int i = 0; i < map_.rank(); ++i) push(box_[i], map_.dims[i].strides[k]);
    if (runtime.device()) return run_transfer(runtime, transfer);

    const cpu::Machine& machine = runtime.machine();
    const cpu::CopyPlan plan =
        cpu::make_plan(machine, transfer, {.is_tile_of_streamed = side.is_written && streams_});
    cpu::run(machine, plan, transfer.dst, transfer.src, 0, plan.tiling.tiles);
  }

  const Tiles& tiles_;
  const Map& map_;
  const Box& whole_;
  const bool streams_;
  Box box_;  // the current tile, which is smaller than whole_ at an edge
  Memory buffers_[kOperands];
};

Tiles::Tiles(const Runtime& runtime, Sizes sizes, int64_t length, int64_t grain)
    : runtime_(runtime), length_(length), grain_(grain) {
  map_.count = kPosition + 1;
  std::fill_n(map_.operands, map_.count, Operand{Source::Constant, nullptr, {}, nullptr, {}});
  int64_t position = grain;
  for (size_t back = 0; back < sizes.size(); ++back) {
    MapDim& dim = map_.dims.emplace_back(MapDim{sizes.rbegin()[back] / (back ? 1 : grain), {}});
    dim.strides[kPosition] = position;
    position *= dim.size;
  }
}

void Tiles::read(OperandName name, const Array& array, const ScalarInfo* seen) {
  seen = seen ? seen : &array.scalar();
  map_.operands[name] = {Source::Memory, array.data, array.stored, seen, {}};
  const int64_t elements = array.sizes.back() / map_.dims[0].size;
  sides_[name] = {elements * seen->width, elements, array.stride_from_end(0)};
  for (int back = 0; back < map_.rank(); ++back)
    map_.dims[back].strides[name] = array.stride_from_end(back) * (back ? 1 : elements);
}

void Tiles::write(OperandName name, const Array& array, const ScalarInfo* seen) {
  read(name, array, seen);
  sides_[name].is_written = true;
}

void Tiles::hold(OperandName name, int64_t bytes_per_block) {
  sides_[name].bytes = bytes_per_block * (grain_ / length_);
}

// Whether a kernel can take the operand's box where it lies.
bool Tiles::is_run(int k, const char* start, const Box& box) const {
  const Operand& operand = map_.operands[k];
  const Side& side = sides_[k];
  const int64_t alignment =
      runtime_.device() ? std::gcd(side.bytes, kPacketBytes) : operand.seen->width;
  bool is_dense = operand.stored == StoredType{operand.seen} && uintptr_t(start) % alignment == 0 &&
                  (side.elements == 1 || side.stride == operand.seen->width);
  int64_t bytes = side.bytes;
  for (int i = 0; i < map_.rank(); ++i) {
    is_dense &= box[i] == 1 || map_.dims[i].strides[k] == bytes;
    bytes *= box[i];
  }
  return is_dense;
}

Tiles::Box Tiles::choose_box(bool in_order) const {
  const MapDim& row = map_.dims[0];
  const int64_t most = runtime_.device() ? kDeviceTile : kHostTile;
  Box box;
  box.fill(1);
  const auto grow = [&](int i, int64_t elements) {
    box[i] = 1;
    const int64_t others = grain_ * numel(Sizes(box).first(map_.rank()));
    box[i] = std::clamp<int64_t>(elements / others, 1, map_.dims[i].size);
  };

  // Rows that need no copy are cut as seldom as can be, since a kernel takes a while to get going,
  // and to finish its streamed stores.
  box[0] = row.size;
  bool are_runs = true;
  bool has_buffers = false;
  for (int k = 0; k < kOperands; ++k) {
    const char* const data = map_.operands[k].data;
    if (data) {
      are_runs &= is_run(k, data, box);
    } else {
      has_buffers |= sides_[k].bytes > 0;
    }
  }
  const bool is_long = row.size * grain_ >= (runtime_.device() ? kDeviceTile : kLongRow);
  if (are_runs && (is_long || map_.rank() == 1)) {
    const int64_t shares =
        runtime_.device() || runtime_.threads() == 1 ? 1 : 8 * runtime_.threads();
    const int64_t share = ceil_div(map_.numel() * grain_, shares * most) * most;
    grow(0, has_buffers ? most : std::min(share, kMaxRun));
    return box;
  }

  // Otherwise, the box is made long in the dimensions along which the values are adjacent.
  std::vector<int> outer(map_.rank() - 1);
  std::iota(outer.begin(), outer.end(), 1);
  const auto stride = [&](int i) { return uint64_t(map_.dims[i].strides[kValues] - 1); };
  if (!in_order) std::ranges::stable_sort(outer, {}, stride);  // a stride of 0 comes last
  const bool is_transposed =
      !in_order && !outer.empty() && stride(outer[0]) < uint64_t(sides_[kValues].stride - 1);
  grow(0, is_transposed ? kTransposedRow : most);
  bool is_whole = box[0] == row.size;
  for (const int i : outer) {
    if (is_whole || !in_order) grow(i, most);
    is_whole &= box[i] == map_.dims[i].size;
  }
  if (is_transposed) grow(0, most);
  return box;
}

cpu::Traffic Tiles::traffic(OperandName dst) const {
  int64_t all = 0;
  for (const Side& side : sides_) all += map_.numel() * side.bytes;
  const int64_t written = map_.numel() * sides_[dst].elements * map_.operands[dst].stored.width();
  return {.written = written,
          .read = all - written,
          .threads = runtime_.threads(),
          .dst = map_.operands[dst].data};
}

void Tiles::for_each(bool in_order, const std::function<void(const Tile&)>& kernel) {
  map_.simplify(kPosition);
  const Box box = choose_box(in_order);
  int64_t count = 1;
  for (int i = 0; i < map_.rank(); ++i) count *= ceil_div(map_.dims[i].size, box[i]);
  const OperandName values = sides_[kValues].is_written ? kValues : kRestored;
  const bool streams = !runtime_.device() && sides_[values].is_written &&
                       cpu::should_stream(runtime_.machine(), traffic(values));
  const Work work{map_.numel() * grain_, map_.operands[kValues].stored.width() + 1};
  runtime_.share(count, runtime_.device() ? Work{} : work, [&](int64_t first, int64_t last) {
    Worker worker(*this, box, streams);
    for (int64_t index = first; index < last; ++index) worker.run(index, kernel);
  });
}

}  // namespace typedcopy::blocks

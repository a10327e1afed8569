#include "engine/cpu/run.h"

#include <algorithm>
#include <utility>

#include "engine/cpu/scratch.h"

namespace typedcopy::cpu {
namespace {

struct TileMemory {
  alignas(kCacheLine) char buffers[2][kBufferBytes];
  int64_t dst_offsets[kMaxListed], src_offsets[kMaxListed];
};

// The position of one tile in the nest of loops.
class Cursor {
 public:
  Cursor(const Tiling& tiling, int64_t index) : tiling_(tiling) {
    at_[0] = at_[1] = 0;
    for (int level = 0; level < tiling.depth; ++level) {
      const int i = tiling.loops[level];
      const int64_t count = ceil_div(tiling.axes[i].size, tiling.axes[i].tile);
      at_[i] = 0;
      move(i, index % count * tiling.axes[i].tile);
      index /= count;
    }
  }

  // After the last tile comes the first.
  void advance() {
    for (int level = 0; level < tiling_.depth; ++level) {
      const int i = tiling_.loops[level];
      const Axis& axis = tiling_.axes[i];
      if (at_[i] + axis.tile < axis.size) return move(i, axis.tile);
      move(i, -at_[i]);
    }
  }

  int64_t rows() const { return std::min(tiling_.rows().tile, tiling_.rows().size - at_[1]); }
  int64_t cols(int64_t overhang) const {
    return std::min(tiling_.cols().tile + overhang, tiling_.cols().size - at_[0]);
  }
  bool continues_row() const { return at_[0] > 0; }

  int64_t dst = 0;
  int64_t src = 0;

 private:
  void move(int i, int64_t by) {
    at_[i] += by;
    dst += by * tiling_.axes[i].dst;
    src += by * tiling_.axes[i].src;
  }

  const Tiling& tiling_;
  int64_t at_[kMaxRank];
};

// A tile's source as runs along its shorter stride.
Ahead source_of(const Tiling& tiling, const char* src, int64_t rows, int64_t cols) {
  Dim inner{cols, 0, tiling.cols().src}, outer{rows, 0, tiling.rows().src};
  if (rows > 1 && outer.src < inner.src) std::swap(inner, outer);
  if (inner.src <= 0 || inner.src > kCacheLine) return {};
  const int64_t run = inner.size * inner.src;
  if (outer.src <= run) return {uintptr_t(src), 1, run + (outer.size - 1) * outer.src, 0};
  return {uintptr_t(src), outer.size, run, outer.src};
}

void run_stage(const Stage& stage, const Tile& whole) {
  Tile tile = stage.flipped ? flipped(whole) : whole;
  if (tile.dst_stride.row == 0) tile.rows = 1;
  if (stage.step <= Step::Stream && tile.dst_stride.row == tile.cols * tile.dst_stride.col &&
      tile.src_stride.row == tile.cols * tile.src_stride.col) {
    tile.cols *= std::exchange(tile.rows, 1);
  }
  const int64_t calls = stage.step == Step::Pick ? std::exchange(tile.rows, 1) : 1;
  for (int64_t i = 0; i < calls; ++i) {
    stage.kernel(tile);
    tile.dst += tile.dst_stride.row;
    tile.src += tile.src_stride.row;
  }
}

void run_tiles(const Plan& plan, char* dst, const char* src, int64_t first, int64_t last) {
  const Tiling& tiling = plan.tiling;
  auto& [buffers, dst_offsets, src_offsets] = scratch<TileMemory>();
  if (tiling.pattern == Pattern::Indexed) {
    list_offsets(tiling.listed, &Dim::dst, dst_offsets);
    list_offsets(tiling.listed, &Dim::src, src_offsets);
  }
  Extras extras{plan.habits, false, dst_offsets, src_offsets, {}, false, 0};
  const Strides dst_stride{tiling.rows().dst, tiling.cols().dst};
  const Strides src_stride{tiling.rows().src, tiling.cols().src};

  Cursor cursor(tiling, first);
  for (int64_t index = first; index < last; ++index) {
    char* const tile_dst = dst + cursor.dst;
    Tile tile{nullptr, src + cursor.src, cursor.rows(), cursor.cols(plan.overhang),
              {},      src_stride,       &extras};
    extras.continues = plan.overhang > 0 && cursor.continues_row();
    extras.overhang = tile.cols - cursor.cols(0);
    cursor.advance();
    if (plan.large) {
      extras.ahead = source_of(tiling, src + cursor.src, cursor.rows(), cursor.cols(plan.overhang));
    }

    for (int i = 0; i < plan.length; ++i) {
      const Stage& stage = plan.stages[i];
      const bool is_last = i == plan.length - 1;
      tile.dst = is_last ? tile_dst : buffers[i % 2];
      tile.dst_stride = is_last ? dst_stride : stage.stride;
      extras.streams = is_last && plan.streams;
      run_stage(stage, tile);
      if (stage.step == Step::Transpose) extras.ahead = {};  // it has been fetched
      tile.src = tile.dst;
      tile.src_stride = tile.dst_stride;
    }
  }
}

// With no buffer to fit, the tiles of a contiguous copy are one run.
void run_contiguous(const Plan& plan, char* dst, const char* src, int64_t first, int64_t last) {
  const Axis& axis = plan.tiling.cols();
  const Extras extras{plan.habits, plan.streams, nullptr, nullptr, {}, false, 0};
  const auto run_rows = [&](int64_t at, int64_t rows, int64_t cols, int64_t pitch) {
    plan.stages[0].kernel({dst + at * axis.dst,
                           src + at * axis.src,
                           rows,
                           cols,
                           {pitch * axis.dst, axis.dst},
                           {pitch * axis.src, axis.src},
                           &extras});
  };
  int64_t at = first * axis.tile;
  const int64_t end = std::min(last * axis.tile, axis.size);
  if (plan.large) {
    // One core cannot keep memory busy from one place, since the prefetcher runs only so far
    // ahead of each stream. So it works on several in turn, an odd number of pieces apart to keep
    // them in different cache sets.
    constexpr int64_t kStreams = 8;
    const int64_t piece = std::max<int64_t>(kMaxBatch, 256 / axis.dst);
    const int64_t head = -uintptr_t(dst + at * axis.dst) % kCacheLine / axis.dst;
    const int64_t pieces = (end - at - head) / (kStreams * piece);
    if (pieces > 0) {
      const int64_t pitch = ((pieces - 1) | 1) * piece;
      if (head > 0) run_rows(at, 1, head, 0);
      for (int64_t i = 0; i < pitch; i += piece) run_rows(at + head + i, kStreams, piece, pitch);
      at += head + kStreams * pitch;
    }
  }
  if (at < end) run_rows(at, 1, end - at, 0);
}

}  // namespace

void run(const Machine& machine, const Plan& plan, char* dst, const char* src, int64_t first,
         int64_t last) {
  const bool is_one_run = plan.tiling.pattern == Pattern::Contiguous && plan.length == 1;
  (is_one_run ? run_contiguous : run_tiles)(plan, dst, src, first, last);
  if (plan.streams) machine.moves->drain();
}

}  // namespace typedcopy::cpu

#include "engine/cpu/copy/run.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/cpu/copy/cursor.h"
#include "engine/cpu/scratch.h"

namespace typedcopy::cpu {
namespace {

constexpr int64_t kLeadElements = 4096;

struct TileMemory {
  alignas(kCacheLine) char buffers[2][kBufferBytes];
  int64_t dst_offsets[kMaxListed];
  int64_t src_offsets[kMaxListed + kCacheLine];    // with overhang
  int64_t ahead_offsets[kMaxListed + kCacheLine];  // with overhang
};

// Describes a tile's source for prefetching, as runs along its shorter stride.
Ahead source_of(const Tiling& tiling, const Tile& tile, const int64_t* offsets, int kernels) {
  const uintptr_t at = uintptr_t(tile.src);
  Dim inner{tile.cols, 0, tile.src_stride.col}, outer{tile.rows, 0, tile.src_stride.row};
  if (inner.src == kListed) {
    if (outer.src > tiling.cell * kCacheLine) return {};
    return {at, inner.size / tiling.cell, outer.size * outer.src, kListed, offsets, kernels};
  }
  if (tile.rows > 1 && outer.src < inner.src) std::swap(inner, outer);
  if (inner.src <= 0 || inner.src > kCacheLine) return {};
  const int64_t run = inner.size * inner.src;
  if (outer.src > run) return {at, outer.size, run, outer.src, nullptr, kernels};
  const int64_t share = ceil_div(run + (outer.size - 1) * outer.src, kernels);
  return {at, kernels, share, share, nullptr, kernels};
}

bool prefetches(const Stage& stage) {
  return stage.kind == StageKind::Transpose || stage.kind == StageKind::Cells ||
         stage.kind == StageKind::Stream;
}

void run_stage(const Stage& stage, const Tile& whole) {
  Tile tile = stage.flipped ? flipped(whole) : whole;
  if (tile.dst_stride.row == 0) tile.rows = 1;
  if (stage.kind <= StageKind::Stream && tile.dst_stride.row == tile.cols * tile.dst_stride.col &&
      tile.src_stride.row == tile.cols * tile.src_stride.col) {
    tile.cols *= tile.rows;
    tile.rows = 1;
  }
  int64_t calls = 1;
  if (stage.kind == StageKind::Pick) {
    calls = tile.rows;
    tile.rows = 1;
  }
  for (int64_t i = 0; i < calls; ++i) {
    stage.kernel(tile);
    tile.dst += tile.dst_stride.row;
    tile.src += tile.src_stride.row;
  }
}

void run_tiles(const CopyPlan& plan, char* dst, const char* src, int64_t first, int64_t last) {
  const Tiling& tiling = plan.tiling;
  TileMemory& memory = scratch<TileMemory>();
  const Strides dst_stride{tiling.rows().dst, tiling.cols().dst};
  const Strides src_stride{tiling.rows().src, tiling.cols().src};
  Extras extras{.cast_rules = plan.cast_rules,
                .dst_offsets = memory.dst_offsets,
                .src_offsets = memory.src_offsets,
                .needs_software_prefetch = plan.needs_software_prefetch,
                .cell = tiling.cell};
  OffsetTable dst_rows(tiling.listed_rows, &Dim::dst, memory.dst_offsets);
  OffsetTable src_cols(tiling.listed_cols, &Dim::src, memory.src_offsets);
  OffsetTable ahead_cols(tiling.listed_cols, &Dim::src, memory.ahead_offsets);
  if (dst_stride.col == kListed)
    list_offsets(tiling.listed_cols, &Dim::dst, 0, tiling.cols().size, memory.dst_offsets);

  const auto tile_at = [&](const Cursor& at, OffsetTable& cols) {
    const Tile tile{dst + at.dst, src + at.src, at.rows(), at.cols(plan.overhang),
                    dst_stride,   src_stride,   &extras};
    if (src_stride.col == kListed) cols.list(at.col(), tile.cols, tiling.cell);
    return tile;
  };

  // What is prefetched lies far enough ahead to arrive in time, however small a tile is.
  const int fetchers =
      plan.prefetches ? std::count_if(plan.stages, plan.stages + plan.length, prefetches) : 0;
  std::optional<Cursor> later;
  if (fetchers > 0)
    later.emplace(tiling, first + ceil_div(kLeadElements, tiling.cols().tile * tiling.rows().tile));
  Ahead ahead;

  Cursor cursor(tiling, first);
  for (int64_t index = first; index < last; ++index, cursor.advance()) {
    Tile tile = tile_at(cursor, src_cols);
    if (dst_stride.row == kListed) dst_rows.list(cursor.row(), tile.rows);
    if (plan.overhang > 0) {
      extras.continues = cursor.col() > 0;
      extras.overhang = tile.cols - cursor.cols(0);
    }
    if (later) {
      ahead = source_of(tiling, tile_at(*later, ahead_cols), memory.ahead_offsets, fetchers);
      extras.ahead = &ahead;
      later->advance();
    }

    for (int i = 0; i < plan.length; ++i) {
      const Stage& stage = plan.stages[i];
      const bool is_last = i == plan.length - 1;
      tile.dst = is_last ? dst + cursor.dst : memory.buffers[i % 2];
      tile.dst_stride = is_last ? dst_stride : stage.stride;
      extras.streams = is_last && plan.streams;
      run_stage(stage, tile);
      tile.src = tile.dst;
      tile.src_stride = tile.dst_stride;
    }
  }
}

// A contiguous copy with one stage needs no buffer, so its tiles are joined into one run.
void run_contiguous(const CopyPlan& plan, char* dst, const char* src, int64_t first, int64_t last) {
  const Axis& axis = plan.tiling.cols();
  const Extras extras{plan.cast_rules, plan.streams};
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
  if (plan.large && plan.needs_software_prefetch) {
    // The hardware prefetcher runs only so far ahead of each place that is read. So this copies at
    // several places in turn, an odd number of pieces apart to keep them in different cache sets. A
    // copy that is not streamed may be in the cache, where more than two places are slow.
    const int64_t places = plan.streams ? 8 : 2;
    const int64_t piece = std::max<int64_t>(kMaxBatch, 2048 / places / axis.dst);
    const int64_t head = -uintptr_t(dst + at * axis.dst) % kCacheLine / axis.dst;
    const int64_t pieces = (end - at - head) / (places * piece);
    if (pieces > 0) {
      const int64_t pitch = ((pieces - 1) | 1) * piece;
      if (head > 0) run_rows(at, 1, head, 0);
      for (int64_t i = 0; i < pitch; i += piece) run_rows(at + head + i, places, piece, pitch);
      at += head + places * pitch;
    }
  }
  if (at < end) run_rows(at, 1, end - at, 0);
}

}  // namespace

void run(const Machine& machine, const CopyPlan& plan, char* dst, const char* src, int64_t first,
         int64_t last) {
  if (plan.tiling.pattern == Pattern::Contiguous && plan.length == 1) {
    run_contiguous(plan, dst, src, first, last);
  } else {
    run_tiles(plan, dst, src, first, last);
  }
  if (plan.streams) machine.moves->drain();
}

}  // namespace typedcopy::cpu

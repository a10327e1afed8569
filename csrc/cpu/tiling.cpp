#include "cpu/tiling.h"

#include <algorithm>

#include "core/overlap.h"
#include "cpu/kernels.h"

namespace typedcopy::cpu {
namespace {

constexpr int64_t kMinTileElements = 64;  // below this, starting a tile costs more than moving it

// A dimension along which src repeats is the last that reads should follow.
int64_t read_cost(const Dim& dim) { return dim.src == 0 ? INT64_MAX : dim.src; }

// The dimension for a tile's rows: the one that src runs along, unless the columns are that.
int pick_rows(const Layout& layout) {
  int best = 0;
  if (layout[0].src != 0) {
    for (int i = 1; i < layout.rank(); ++i) {
      if (read_cost(layout[i]) < read_cost(layout[best])) best = i;
    }
  }
  return std::max(best, 1);
}

void take_axes(const Layout& layout, int rows, const TilingRequest& request, Tiling& tiling) {
  const Dim unit{1, request.dst_width, request.src_width};
  tiling.axes[0] = {layout.rank() > 0 ? layout[0] : unit, 1};
  tiling.axes[1] = {layout.rank() > 1 ? layout[rows] : Dim{1, 0, 0}, 1};
  tiling.rank = 2;
  for (int i = 1; i < layout.rank(); ++i) {
    if (i != rows) tiling.axes[tiling.rank++] = {layout[i], 1};
  }
}

// Folds the innermost dimensions of dst and of src in turn, so that both sides use whole cache
// lines. The first that does not fit, or else the last, becomes the rows.
void fold_axes(const Layout& layout, const TilingRequest& request, Tiling& tiling) {
  bool taken[kMaxRank] = {};
  int64_t count = 1;
  int next;
  for (int turn = 0;; ++turn) {
    next = std::find(taken, taken + layout.rank(), false) - taken;
    for (int i = next; turn % 2 && i < layout.rank(); ++i) {
      if (!taken[i] && read_cost(layout[i]) < read_cost(layout[next])) next = i;
    }
    if (turn == layout.rank() - 1 || layout[next].size > kMaxFolded / count) break;
    taken[next] = true;
    count *= layout[next].size;
  }
  tiling.axes[1] = {layout[next], 1};
  tiling.rank = 2;
  for (int i = 0; i < layout.rank(); ++i) {
    if (taken[i]) {
      tiling.folded.push(layout[i]);
    } else if (i != next) {
      tiling.axes[tiling.rank++] = {layout[i], 1};
    }
  }
  // A side on which the folded elements are one run needs no table.
  const auto stride = [&](int64_t Dim::* side, int64_t width) {
    int64_t run = width;
    for (const Dim& dim : tiling.folded) run = dim.*side == run ? run * dim.size : -1;
    return run > 0 ? width : kIndexed;
  };
  tiling.axes[0] = {
      {count, stride(&Dim::dst, request.dst_width), stride(&Dim::src, request.src_width)}, 1};
}

Pattern classify(const Axis& cols, const Axis& rows, const TilingRequest& request) {
  const int dst_width = request.dst_width, src_width = request.src_width;
  if (cols.dst != dst_width) return Pattern::Strided;
  if (cols.src == src_width) return rows.size == 1 ? Pattern::Contiguous : Pattern::Rows;
  if (cols.src == 0) return Pattern::Broadcast;
  if (rows.src != src_width || rows.size == 1) return Pattern::Strided;
  const int group = max_group(std::min(dst_width, src_width));
  if (cols.size <= group && cols.size <= rows.size) return Pattern::Interleave;
  return rows.size <= group ? Pattern::Deinterleave : Pattern::Transpose;
}

// The largest tile of at most `elements` that is at most `max_cols` wide and `max_rows` high.
void fit(Tiling& tiling, int64_t elements, int64_t max_cols, int64_t max_rows = INT64_MAX) {
  Axis &cols = tiling.axes[0], &rows = tiling.axes[1];
  cols.tile = std::min({cols.size, max_cols, elements});
  rows.tile = rows.size;
  if (rows.size > 1) rows.tile = std::min({rows.size, max_rows, elements / cols.tile});
  // Whole cache lines, whatever the width.
  if (rows.tile < rows.size && rows.tile > kCacheLine) rows.tile -= rows.tile % kCacheLine;
}

void size_tile(Tiling& tiling, const TilingRequest& request) {
  const Axis &cols = tiling.cols(), &rows = tiling.rows();
  const int wide = std::max(request.dst_width, request.src_width);
  // The two buffers of a tile stay in the first-level cache. Out of cache, smaller tiles keep
  // reads and writes in flight together.
  const int64_t elements = (request.large ? 4096 : 8192) / unsigned(wide);
  const bool crossed = rows.size > 1 && read_cost(rows) < cols.src;

  if (tiling.pattern == Pattern::Indexed) {
    fit(tiling, std::max(elements, cols.size), cols.size);
  } else if (!crossed && cols.src > request.src_width && cols.size >= kMinTileElements) {
    fit(tiling, elements, elements, 1);  // a slice with a step is deinterleaved row by row
  } else if (rows.src == 0 && cols.size >= kMaxBatch && cols.src == request.src_width) {
    fit(tiling, 64 * elements, elements, 64);  // the buffers hold one row for all
  } else if (!crossed) {
    // If src continues along an outer axis, come back to it while its lines are still near.
    bool revisits = false;
    for (int i = 2; i < tiling.rank; ++i) revisits |= read_cost(tiling.axes[i]) < rows.src;
    fit(tiling, elements, elements, revisits && cols.size * wide >= 32 ? 32 : INT64_MAX);
  } else if (cols.size <= kMaxGroup) {
    fit(tiling, 2 * elements, cols.size);
  } else if (rows.size <= kMaxGroup) {
    const int64_t lines = std::max<int64_t>(1, 2 * elements / rows.size / kCacheLine);
    fit(tiling, kBufferBytes, lines * kCacheLine);
  } else if (tiling.pattern == Pattern::Transpose) {
    // Memory wants runs of about 512 bytes on both sides; the second-level cache holds the tile.
    fit(tiling, (64 << 10) / wide, 512 / request.dst_width, std::min(128, 512 / request.src_width));
  } else {
    fit(tiling, elements, 64);
  }
}

// Inner loops take the shortest steps, on whichever side.
void order_loops(Tiling& tiling) {
  const auto step = [&](int i) {
    const Axis& axis = tiling.axes[i];
    if (tiling.ordered) return int64_t{i};
    if (tiling.pattern == Pattern::Transpose && i < 2) return axis.src * axis.tile;
    return std::min(axis.dst, read_cost(axis)) * axis.tile;
  };
  tiling.depth = 0;
  tiling.tiles = 1;
  for (int i = 0; i < tiling.rank; ++i) {
    const Axis& axis = tiling.axes[i];
    if (axis.tile == axis.size) continue;
    tiling.tiles *= ceil_div(axis.size, axis.tile);
    int at = tiling.depth++;
    for (; at > 0 && step(tiling.loops[at - 1]) > step(i); --at) {
      tiling.loops[at] = tiling.loops[at - 1];
    }
    tiling.loops[at] = i;
  }
}

}  // namespace

void choose_tiling(const Layout& logical, const TilingRequest& request, Tiling& tiling) {
  const Layout layout = logical.in_dst_order();
  tiling.ordered = may_write_twice(layout, request.dst_width);
  if (tiling.ordered) {
    take_axes(logical, 1, request, tiling);
    tiling.pattern = Pattern::Strided;
    fit(tiling, kMaxFolded, kMaxFolded, 1);
  } else {
    take_axes(layout, layout.rank() > 1 ? pick_rows(layout) : 1, request, tiling);
    if (tiling.rank > 2 && tiling.cols().size * tiling.rows().size < kMinTileElements) {
      fold_axes(layout, request, tiling);
      tiling.pattern = Pattern::Indexed;
    } else {
      tiling.pattern = classify(tiling.cols(), tiling.rows(), request);
    }
    size_tile(tiling, request);
  }
  order_loops(tiling);
}

}  // namespace typedcopy::cpu

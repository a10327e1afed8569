#include "engine/cpu/tiling.h"

#include <algorithm>

#include "engine/cpu/kernels.h"
#include "engine/overlap.h"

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

// Lists the innermost dimensions of dst and of src in turn, so that both sides use whole cache
// lines. The first that does not fit, or else the last, becomes the rows.
void list_axes(const Layout& layout, const TilingRequest& request, Tiling& tiling) {
  bool taken[kMaxRank] = {};
  int64_t count = 1;
  int next;
  for (int turn = 0;; ++turn) {
    next = std::find(taken, taken + layout.rank(), false) - taken;
    for (int i = next; turn % 2 && i < layout.rank(); ++i) {
      if (!taken[i] && read_cost(layout[i]) < read_cost(layout[next])) next = i;
    }
    if (turn == layout.rank() - 1 || layout[next].size > kMaxListed / count) break;
    taken[next] = true;
    count *= layout[next].size;
  }
  tiling.axes[1] = {layout[next], 1};
  tiling.rank = 2;
  for (int i = 0; i < layout.rank(); ++i) {
    if (taken[i]) {
      tiling.listed.push(layout[i]);
    } else if (i != next) {
      tiling.axes[tiling.rank++] = {layout[i], 1};
    }
  }
  // A side on which the listed elements are one run needs no table.
  const auto stride = [&](int64_t Dim::* side, int64_t width) {
    int64_t run = width;
    for (const Dim& dim : tiling.listed) run = dim.*side == run ? run * dim.size : -1;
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

void size_transposed_tile(Tiling& tiling, const TilingRequest& request) {
  const auto [narrow, wide] = std::minmax(request.dst_width, request.src_width);
  // Runs that are a multiple of this apart fall in at most four sets of the first-level cache.
  const bool src_conflicts = tiling.cols().src % 1024 == 0,
             dst_conflicts = tiling.rows().dst % 1024 == 0;
  const bool narrows = request.dst_width < request.src_width;
  if (narrows) {
    tiling.detours = false;  // the cast is the detour
  } else if (request.large || request.casts) {
    tiling.detours = src_conflicts && narrow <= (request.large ? 1 : 2);
  } else {
    tiling.detours = src_conflicts || dst_conflicts;
  }

  // Memory wants runs of about 512 bytes on both sides, and the second-level cache holds the
  // tile. When memory is not the limit, a tile that is buffered should fit the first level.
  const bool small = !request.large && (request.casts || tiling.detours);
  // A cast wants a whole batch: down the columns if it comes first, along the rows if last.
  const int64_t least_rows = narrows ? kMaxBatch : 32;
  const int64_t least_cols = request.casts ? kMaxBatch : 32;
  const int64_t rows =
      std::clamp<int64_t>(small ? 256 / narrow : 512 / request.src_width, least_rows, 128);
  const int64_t cols =
      std::max(least_cols, small ? (16 << 10) / narrow / rows : 512 / request.dst_width);
  const int64_t elements = (64 << 10) / wide;
  fit(tiling, elements, std::min(cols, elements / rows), rows);
}

void size_tile(Tiling& tiling, const TilingRequest& request) {
  const Axis &cols = tiling.cols(), &rows = tiling.rows();
  const int wide = std::max(request.dst_width, request.src_width);
  // A fill casts its one column and needs no more room.
  const bool fills =
      tiling.pattern == Pattern::Broadcast && (rows.size == 1 || rows.src == request.src_width);
  const bool buffered =
      request.large || (request.casts && !fills) || tiling.pattern == Pattern::Indexed;
  // Buffers stay in the first-level cache. Where memory sets the pace, smaller tiles keep reads
  // and writes in flight together.
  const int64_t buffer_bytes = request.large ? 4 << 10 : 8 << 10;
  const int64_t elements = (buffered ? buffer_bytes : 64 << 10) / wide;

  if (tiling.pattern == Pattern::Indexed) {
    fit(tiling, std::max(elements, cols.size), cols.size);
  } else if (rows.size > 1 && rows.src == 0 && cols.size >= kMaxBatch &&
             cols.src == request.src_width) {
    fit(tiling, 64 * elements, elements, 64);  // the buffers hold one row for all
  } else if (rows.size == 1 || read_cost(rows) >= cols.src) {
    // If src continues along an outer axis, come back to it while its lines are still near.
    bool revisits = false;
    for (int i = 2; i < tiling.rank; ++i) revisits |= read_cost(tiling.axes[i]) < rows.src;
    fit(tiling, elements, elements, !revisits ? INT64_MAX : cols.size * wide >= 32 ? 32 : 256);
  } else if (cols.size <= kMaxGroup) {
    fit(tiling, std::min<int64_t>(2 * elements, (16 << 10) / wide), cols.size);
  } else if (rows.size <= kMaxGroup) {
    const int64_t lines =
        std::min<int64_t>(2 * elements, (16 << 10) / wide) / rows.size / kCacheLine;
    fit(tiling, kBufferBytes, std::max<int64_t>(1, lines) * kCacheLine);
  } else if (tiling.pattern == Pattern::Transpose) {
    size_transposed_tile(tiling, request);
  } else {
    fit(tiling, (8 << 10) / wide, 64);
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
  tiling.detours = false;
  tiling.ordered = may_write_twice(layout, request.dst_width);
  if (tiling.ordered) {
    take_axes(logical, 1, request, tiling);
    tiling.pattern = Pattern::Strided;
    fit(tiling, kMaxListed, kMaxListed, 1);
  } else {
    take_axes(layout, layout.rank() > 1 ? pick_rows(layout) : 1, request, tiling);
    const int64_t least = std::min(request.dst_width, request.src_width) == 1 ? 2 * kMinTileElements
                                                                              : kMinTileElements;
    if (tiling.rank > 2 && tiling.cols().size * tiling.rows().size < least) {
      list_axes(layout, request, tiling);
      tiling.pattern = Pattern::Indexed;
    } else {
      tiling.pattern = classify(tiling.cols(), tiling.rows(), request);
    }
    size_tile(tiling, request);
  }
  order_loops(tiling);
}

}  // namespace typedcopy::cpu

// How far a tile reaches along its axes, and in what order the tiles come.
#include "engine/cpu/copy/tiling.h"

#include <algorithm>

namespace typedcopy::cpu {
namespace {

// Whether tiles come in dst's order. src's order matters little if it is small or has long runs.
bool follows_dst(const Tiling& tiling) {
  const Axis& cols = tiling.cols();
  return tiling.pattern == Pattern::Broadcast ||
         (tiling.pattern == Pattern::Rows && cols.size * cols.src > kCacheLine);
}

// Whether some outer axis has a shorter stride in src than the rows have.
bool continues_outside(const Tiling& tiling) {
  return std::any_of(tiling.axes + 2, tiling.axes + tiling.rank,
                     [&](const Axis& axis) { return read_cost(axis) < tiling.rows().src; });
}

// Whether tiles come in src's order. Reads gain more from being sequential than writes do, above
// all on a machine that needs software prefetching.
bool follows_src(const Tiling& tiling, const TilingRequest& request, bool may_stream) {
  if (tiling.pattern == Pattern::Rows) {
    const bool is_long = tiling.cols().size * request.dst_width >= 512;
    return may_stream && request.needs_software_prefetch && is_long && continues_outside(tiling);
  }
  return tiling.pattern == Pattern::Transpose || tiling.pattern == Pattern::Cells;
}

// The largest tile of at most `elements` that is at most `max_cols` wide and `max_rows` high.
void fit(Tiling& tiling, int64_t elements, int64_t max_cols, int64_t max_rows = INT64_MAX) {
  Axis &cols = tiling.axes[0], &rows = tiling.axes[1];
  if (cols.src == kListed) max_cols = std::min(max_cols, kMaxListed * tiling.cell);
  if (rows.dst == kListed) max_rows = std::min(max_rows, kMaxListed);
  cols.tile = std::min({cols.size, max_cols, elements});
  if (tiling.cell > 1) cols.tile -= cols.tile % tiling.cell;
  rows.tile = rows.size;
  if (rows.size > 1) rows.tile = std::min({rows.size, max_rows, elements / cols.tile});
  if (rows.tile == rows.size) return;

  const int64_t unit = rows.tile >= kCacheLine ? kCacheLine : 1;  // whole lines, whatever the width
  rows.tile -= rows.tile % unit;
  // Threads get equal numbers of tiles, so even out the heights to avoid a small last tile.
  if (!transposes(tiling.pattern))
    rows.tile = ceil_div(rows.size, ceil_div(rows.size, rows.tile) * unit) * unit;
}

void size_transposed_tile(Tiling& tiling, const TilingRequest& request) {
  const int narrow = std::min(request.dst_width, request.src_width);
  const int wide = std::max(request.dst_width, request.src_width);
  // Runs that are a multiple of 1 KiB apart fall in at most four sets of the first-level cache. A
  // set holds eight lines, which is enough for a transpose of elements of 8 bytes or more.
  const auto conflict = [&](int64_t stride, const Axis& runs) {
    return stride % 1024 == 0 && runs.size > 8 && narrow < 8;
  };
  const bool src_conflicts = conflict(tiling.first_of_cols().src, tiling.cols());
  const bool dst_conflicts = conflict(tiling.first_of_rows().dst, tiling.rows());
  const bool narrows = request.dst_width < request.src_width;
  if (narrows) {
    tiling.detours = false;  // the cast comes first, and already copies src to a buffer
  } else if (request.large || request.casts) {
    tiling.detours = src_conflicts && narrow <= (request.large ? 1 : 2);
  } else {
    tiling.detours = src_conflicts || dst_conflicts;
  }

  // A buffered tile should fit the first-level cache, unless memory sets the pace. Memory needs
  // long runs in dst; src's can be shorter, as the next tile continues them.
  const bool small = !request.large && (request.casts || tiling.detours);
  const int64_t src_run = request.large ? 256 : 512, dst_run = request.large ? 1024 : 512;
  // A cast wants a whole batch: down the columns if it comes first, along the rows if last.
  const int64_t least_rows = narrows ? kMaxBatch : 32;
  const int64_t least_cols = request.casts ? kMaxBatch : 32;
  const int64_t rows =
      std::clamp<int64_t>(small ? 256 / narrow : src_run / request.src_width, least_rows, 128);
  const int64_t cols =
      std::max(least_cols, small ? (16 << 10) / narrow / rows : dst_run / request.dst_width);
  const int64_t elements = std::min(rows * cols, int64_t{64 << 10} / wide);
  // If there are few rows, the columns get the room that is left over.
  const int64_t room = elements / std::min(rows, tiling.rows().size);
  fit(tiling, elements, room > least_cols ? room - room % least_cols : room);
}

// A tile of cells reads src in runs of up to 1 KiB, and is as wide as the first-level cache allows.
void size_tile_of_cells(Tiling& tiling, const TilingRequest& request) {
  const int64_t elements = (16 << 10) / std::max(request.dst_width, request.src_width);
  const int64_t rows = std::min<int64_t>(1024 / (tiling.cell * request.src_width), 32);
  fit(tiling, elements, elements / std::min(rows, tiling.rows().size));
}

// Where src repeats a row, a tile writes one piece of it to as many rows as leave each thread two
// tiles. The piece should fit the first-level cache, unless memory sets the pace.
void size_tile_of_repeated_rows(Tiling& tiling, const TilingRequest& request) {
  const int64_t bytes = request.large ? 64 << 10 : 16 << 10;
  const int64_t piece =
      std::min(tiling.cols().size, bytes / std::max(request.dst_width, request.src_width));
  int64_t pieces = 1;
  for (int i = 0; i < tiling.rank; ++i) pieces *= ceil_div(tiling.axes[i].size, i == 0 ? piece : 1);
  int64_t rows = 64;
  if (request.threads > 1) {
    rows = std::clamp<int64_t>(pieces / (2 * request.threads), 1, rows);
    if (tiling.rank == 2) rows = std::min(rows, ceil_div(tiling.rows().size, request.threads));
  }
  fit(tiling, rows * piece, piece, rows);
}

// Whether the tile will pass through a buffer.
bool is_buffered(const Tiling& tiling, const TilingRequest& request) {
  const Axis &cols = tiling.cols(), &rows = tiling.rows();
  if (tiling.pattern == Pattern::Indexed) return true;
  if (!request.casts) return false;
  switch (tiling.pattern) {
    case Pattern::Broadcast:  // its one column is cast, and needs no more room
      return !casts_before_filling(tiling, request.src_width);
    case Pattern::Contiguous:
    case Pattern::Rows:
      return request.has_signs || cols.size < max_batch(request.dst_width, request.src_width) ||
             (rows.size > 1 && rows.src == 0);
    default: return true;
  }
}

// Buffers stay in the first-level cache. Where memory sets the pace, smaller tiles keep reads and
// writes in flight together.
int64_t tile_bytes(const Tiling& tiling, const TilingRequest& request, bool may_stream) {
  if (is_buffered(tiling, request)) return request.large ? 4 << 10 : 8 << 10;
  // Contiguous tiles are joined into one run, so their size only decides how evenly threads share.
  if (tiling.pattern == Pattern::Contiguous) return 4 << 10;
  if (!may_stream) return request.threads > 1 ? 32 << 10 : 64 << 10;
  const bool has_long_rows = tiling.pattern == Pattern::Rows && tiling.cols().size >= kMaxBatch;
  return has_long_rows && !follows_src(tiling, request, may_stream) ? 16 << 10 : 4 << 10;
}

void size_tile(Tiling& tiling, const TilingRequest& request, bool may_stream) {
  const Axis &cols = tiling.cols(), &rows = tiling.rows();
  const int wide = std::max(request.dst_width, request.src_width);
  const int64_t elements = tile_bytes(tiling, request, may_stream) / wide;
  const int64_t most_buffered = (16 << 10) / wide;

  if (tiling.ordered) {
    fit(tiling, kMaxListed, kMaxListed, 1);
  } else if (tiling.pattern == Pattern::Transpose) {
    size_transposed_tile(tiling, request);
  } else if (tiling.pattern == Pattern::Cells) {
    size_tile_of_cells(tiling, request);
  } else if (tiling.pattern == Pattern::Indexed) {
    fit(tiling, std::max(elements, cols.size), cols.size);
  } else if (tiling.pattern == Pattern::Rows && rows.src == 0 && cols.size >= kMaxBatch) {
    size_tile_of_repeated_rows(tiling, request);
  } else if (!transposes(tiling.pattern) && (rows.size == 1 || read_cost(rows) >= cols.src)) {
    // If src continues along an outer axis, few rows let the next tile find its lines still cached.
    const bool revisits = !follows_dst(tiling) && continues_outside(tiling);
    fit(tiling, elements, elements, !revisits ? INT64_MAX : cols.size * wide >= 32 ? 32 : 256);
  } else if (cols.size <= kMaxGroup) {
    fit(tiling, std::min(2 * elements, most_buffered), cols.size);
  } else if (rows.size <= kMaxGroup) {
    const int64_t lines = std::min(2 * elements, most_buffered) / rows.size / kCacheLine;
    fit(tiling, kBufferBytes, std::max<int64_t>(1, lines) * kCacheLine);
  } else {
    // A transpose with gaps on one side. Its 64 runs of src must not crowd a few cache sets.
    fit(tiling, (8 << 10) / wide, 64);
    tiling.detours = rows.src > 0 && cols.src % 512 == 0;
  }
}

// Inner loops get the shortest strides: on the side that the tiling follows, or else on either.
void order_loops(Tiling& tiling, bool along_src) {
  const auto step = [&](int i) {
    const Axis& axis = tiling.axes[i];
    if (tiling.ordered) return int64_t{i};
    if (along_src) {
      const int64_t bytes =
          i == 0 ? tiling.first_of_cols().src * axis.tile / tiling.cell : axis.src * axis.tile;
      return bytes > 0 ? bytes : INT64_MAX;
    }
    if (follows_dst(tiling)) return axis.dst * axis.tile;
    if (axis.dst == kListed) return axis.src * axis.tile;
    if (axis.src == kListed) return axis.dst * axis.tile;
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

// Threads divide the outermost loop. torch's threads divide dst by address. If ours do the same,
// each finds its part of dst in its own cache, and leaves it there for the next operator.
void divide_by_address(Tiling& tiling) {
  const auto stride = [&](int i) {
    const Layout& listed = tiling.listed_rows;
    return i == 1 && listed.rank() > 0 ? listed[listed.rank() - 1].dst : tiling.axes[i].dst;
  };
  uint8_t* const end = tiling.loops + tiling.depth;
  uint8_t* const widest = std::ranges::max_element(tiling.loops, end, {}, stride);
  if (widest != end) std::rotate(widest, widest + 1, end);
}

}  // namespace

void cut_into_tiles(const TilingRequest& request, bool may_stream, Tiling& tiling) {
  size_tile(tiling, request, may_stream);
  order_loops(tiling, follows_src(tiling, request, may_stream));
  if (request.threads > 1 && !request.large && !tiling.ordered) divide_by_address(tiling);
}

}  // namespace typedcopy::cpu

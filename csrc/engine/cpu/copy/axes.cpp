// Which dimensions become a tile's columns and its rows.
#include <algorithm>

#include "engine/core/overlap.h"
#include "engine/cpu/copy/tiling.h"

namespace typedcopy::cpu {
namespace {

constexpr int64_t kMaxCellBytes = 256;  // a longer run is worth a row of its own

// Of the dimensions from `first` on, the one that src is read along.
int nearest_in_src(const Layout& layout, int first) {
  const auto nearer = [](const Dim& a, const Dim& b) { return read_cost(a) < read_cost(b); };
  return std::min_element(layout.begin() + first, layout.end(), nearer) - layout.begin();
}

// The dimension for a tile's rows: the one that src runs along, unless the columns already have it.
int pick_rows(const Layout& layout) {
  return layout.rank() < 2 || layout[0].src == 0 ? 1 : std::max(nearest_in_src(layout, 0), 1);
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

void drop_axis(Tiling& tiling, Axis* axis) {
  std::copy(axis + 1, tiling.axes + tiling.rank, axis);
  --tiling.rank;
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

// Whether to move cells: short runs that both sides have, and that lie side by side in dst. They
// help if the first two dimensions make too small a tile, or one that reads src in a poor order.
bool has_cells(const Layout& layout, const TilingRequest& request) {
  if (layout.rank() < 3) return false;
  const Dim &cell = layout[0], &next = layout[1];
  const int64_t bytes = cell.size * std::max(cell.dst, cell.src);
  if (cell.dst != request.dst_width || cell.src != request.src_width || bytes > kMaxCellBytes ||
      next.dst != cell.size * cell.dst) {
    return false;
  }
  // The cache is fast for whole lines in any order, but memory needs longer runs.
  const bool reads_poorly = request.large || cell.size * cell.src <= kCacheLine;
  return bytes * next.size < 1024 ||
         (reads_poorly && next.src > 0 && nearest_in_src(layout, 1) > 1);
}

void take_cells(const Layout& layout, const TilingRequest& request, Tiling& tiling) {
  take_axes(layout, nearest_in_src(layout, 2), request, tiling);
  tiling.cell = layout[0].size;
  tiling.listed_cols.push(layout[1]);
  tiling.axes[0].size *= layout[1].size;
  tiling.axes[0].src = kListed;
  drop_axis(tiling, &tiling.axes[2]);
}

// Merges into `axis` an outer axis that continues it on the side `along`, and returns whether there
// was one. On the side `across`, a table then lists the offsets of its elements.
bool extend(Tiling& tiling, Axis& axis, Layout& listed, int64_t Dim::* along,
            int64_t Dim::* across) {
  Axis *const outer = tiling.axes + 2, *const end = tiling.axes + tiling.rank;
  const auto continues = [&](const Dim& dim) { return dim.*along == axis.*along * axis.size; };
  Axis* const next = std::find_if(outer, end, continues);
  if (next == end) return false;
  if (axis.*across != kListed) listed.push(axis);
  listed.push(*next);
  axis.size *= next->size;
  axis.*across = kListed;
  drop_axis(tiling, next);
  return true;
}

// Lengthens dst's runs by extending the columns, and src's by extending the rows. A permutation of
// many short dimensions then moves as a transpose of two long ones.
void extend_axes(Tiling& tiling, const TilingRequest& request) {
  Axis &cols = tiling.axes[0], &rows = tiling.axes[1];
  // Runs that follow each other in memory are as good as one long run, and the kernels that
  // interleave and deinterleave need them to stay that way.
  const int64_t area = cols.size * rows.size * cols.dst;
  const int64_t length = std::max(cols.size, rows.size) * std::min(cols.dst, rows.src);
  const bool has_groups = length >= 2 * kCacheLine && area >= (request.large ? 1024 : 256);
  bool cols_grow =
      !(tiling.pattern == Pattern::Deinterleave && has_groups && cols.src == rows.src * rows.size);
  bool rows_grow =
      rows.dst != cols.dst * cols.size ||
      (tiling.pattern == Pattern::Interleave ? !has_groups
                                             : area < 4096 || cols.size * cols.dst >= 512);

  const int64_t wanted = request.large ? 2048 : 256;
  while (cols_grow || rows_grow) {
    const int64_t written = cols.size * cols.dst, read = rows.size * rows.src;
    // A dimension may continue both axes. Short writes cost more than short reads, so dst has the
    // first claim, unless src's runs do not even fill a register's slot of 16 bytes.
    const int64_t claim = written % kCacheLine == 0 ? 128 : 256;
    const bool cols_first = read < 16 ? written <= read : written < std::max(read, claim);
    if (cols_grow && (cols_first || !rows_grow)) {
      cols_grow =
          written < wanted && extend(tiling, cols, tiling.listed_cols, &Dim::dst, &Dim::src);
    } else {
      rows_grow = read < wanted && extend(tiling, rows, tiling.listed_rows, &Dim::src, &Dim::dst);
    }
  }
}

// Whether starting a tile would cost more than moving it. Each stage pays the cost of starting.
bool is_too_small(const Tiling& tiling, const TilingRequest& request) {
  const bool is_quick =
      request.dst_width > 1 && !request.casts && !request.large && tiling.cols().src != kListed;
  return tiling.rank > 2 && tiling.cols().size * tiling.rows().size < (is_quick ? 64 : 128);
}

// Makes listed columns of the innermost dimensions of dst and of src in turn, so that both sides
// use whole cache lines. The first dimension that does not fit, or else the last, becomes the rows.
void list_axes(const Layout& layout, const TilingRequest& request, Tiling& tiling) {
  tiling.listed_cols.clear();
  tiling.listed_rows.clear();
  tiling.cell = 1;
  bool taken[kMaxRank] = {};
  int64_t count = 1;
  int next;
  for (int turn = 0;; ++turn) {
    next = std::find(taken, taken + layout.rank(), false) - taken;
    if (turn % 2 == 1) {  // src's turn
      for (int i = next; i < layout.rank(); ++i) {
        if (!taken[i] && read_cost(layout[i]) < read_cost(layout[next])) next = i;
      }
    }
    if (turn == layout.rank() - 1 || layout[next].size > kMaxListed / count) break;
    taken[next] = true;
    count *= layout[next].size;
  }
  tiling.axes[1] = {layout[next], 1};
  tiling.rank = 2;
  for (int i = 0; i < layout.rank(); ++i) {
    if (taken[i]) {
      tiling.listed_cols.push(layout[i]);
    } else if (i != next) {
      tiling.axes[tiling.rank++] = {layout[i], 1};
    }
  }
  // A side on which the listed elements are one run needs no table.
  const auto stride = [&](int64_t Dim::* side, int64_t width) {
    int64_t run = width;
    for (const Dim& dim : tiling.listed_cols) run = dim.*side == run ? run * dim.size : -1;
    return run > 0 ? width : kListed;
  };
  tiling.axes[0] = {
      {count, stride(&Dim::dst, request.dst_width), stride(&Dim::src, request.src_width)}, 1};
}

}  // namespace

void choose_axes(const Layout& logical, const TilingRequest& request, Tiling& tiling) {
  const Layout layout = logical.in_dst_order();
  tiling.ordered = may_write_twice(layout, request.dst_width);
  if (tiling.ordered) {
    take_axes(logical, 1, request, tiling);
    tiling.pattern = Pattern::Strided;
    return;
  }

  if (has_cells(layout, request)) {
    take_cells(layout, request, tiling);
    tiling.pattern = Pattern::Cells;
    extend_axes(tiling, request);
  } else {
    take_axes(layout, pick_rows(layout), request, tiling);
    tiling.pattern = classify(tiling.cols(), tiling.rows(), request);
    if (tiling.rank > 2 && transposes(tiling.pattern)) {
      extend_axes(tiling, request);
      tiling.pattern = classify(tiling.cols(), tiling.rows(), request);
    }
  }
  if (is_too_small(tiling, request)) {
    list_axes(layout, request, tiling);
    tiling.pattern = Pattern::Indexed;
  }
}

}  // namespace typedcopy::cpu

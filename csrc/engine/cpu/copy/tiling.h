// The first half of planning: which dimensions a tile spans, how far, and in what order the tiles
// come. It looks at strides and element widths only.
#pragma once

#include "engine/core/layout.h"
#include "engine/cpu/copy/kernels.h"

namespace typedcopy::cpu {

enum class Pattern : uint8_t {
  Contiguous,    // one run on both sides
  Rows,          // many runs on both sides
  Broadcast,     // src repeats along dst's runs
  Transpose,     // the two sides run along different dimensions
  Interleave,    // a transpose in which dst's runs are a few elements long
  Deinterleave,  // a transpose in which src's runs are a few elements long
  Cells,         // a transpose that moves a short run, a cell, in place of each element
  Indexed,       // any two dimensions make too small a tile, so a table lists the elements of more
  Strided,       // anything else
};

constexpr bool transposes(Pattern pattern) {
  return Pattern::Transpose <= pattern && pattern <= Pattern::Cells;
}

struct Axis : Dim {
  int64_t tile;  // how many of its elements one tile spans
};

// A buffer holds a tile of 64 KiB, with a quarter more for overhang and as much again for padding.
inline constexpr int64_t kBufferBytes = 104 << 10;
// How many offsets of one side a tile may list, before overhang.
inline constexpr int64_t kMaxListed = 512;

struct Tiling {
  // axes[0] is a tile's columns, along which dst runs; axes[1] is its rows.
  Axis axes[kMaxRank];
  int rank;
  uint8_t loops[kMaxRank];  // the axes that hold more than one tile, innermost first
  int depth;
  int64_t tiles;
  // The dimensions that the columns or the rows stand for, if one of their strides is kListed.
  Layout listed_cols, listed_rows;
  int64_t cell = 1;  // how many adjacent columns share a listed offset
  Pattern pattern;
  // Whether src is first copied to a buffer, because the strides crowd a few sets of the cache.
  bool detours = false;
  bool ordered;  // dst repeats memory: the tiles must run one by one, so that the last write wins

  const Axis& cols() const { return axes[0]; }
  const Axis& rows() const { return axes[1]; }
  // The innermost of the dimensions that the columns, or the rows, stand for.
  const Dim& first_of_cols() const { return listed_cols.rank() ? listed_cols[0] : cols(); }
  const Dim& first_of_rows() const { return listed_rows.rank() ? listed_rows[0] : rows(); }
};

struct TilingRequest {
  int dst_width;
  int src_width;
  bool casts;
  bool has_signs;                // either side is a lazy negative or conjugate
  bool large;                    // memory sets the pace, not the cache
  bool needs_software_prefetch;  // see Machine::needs_software_prefetch
  int threads;
};

// Ranks dimensions for reading: a shorter stride is better, and one where src repeats is the worst.
inline int64_t read_cost(const Dim& dim) { return dim.src == 0 ? INT64_MAX : dim.src; }

// Whether a broadcast casts each src value once, before repeating it. If the values are not
// adjacent, that takes an extra stage, which only pays for a large broadcast.
inline bool casts_before_filling(const Tiling& tiling, int src_width) {
  const Axis &cols = tiling.cols(), &rows = tiling.rows();
  return rows.size == 1 || rows.src == src_width ||
         (cols.size >= 8 && cols.size * rows.size >= 1024);
}

// choose_axes sets the axes and the pattern of a new Tiling, and cut_into_tiles sets the rest.
// `may_stream` says that dst will be streamed if its runs are long enough.
void choose_axes(const Layout& layout, const TilingRequest& request, Tiling& tiling);
void cut_into_tiles(const TilingRequest& request, bool may_stream, Tiling& tiling);

}  // namespace typedcopy::cpu

// The first half of planning: which two dimensions a tile spans, how far, and in what order the
// tiles come. It looks at strides and element widths only.
#pragma once

#include "engine/layout.h"

namespace typedcopy::cpu {

enum class Pattern : uint8_t {
  Contiguous,    // one run on both sides
  Rows,          // many runs on both sides
  Broadcast,     // src repeats along dst's runs
  Transpose,     // the two sides run along different dimensions
  Interleave,    // a transpose in which dst's runs are a few elements long
  Deinterleave,  // a transpose in which src's are
  Indexed,       // no two dimensions make a fair tile, so several are listed in a table as one
  Strided,       // anything else
};

struct Axis : Dim {
  int64_t tile;  // how many of its elements one tile spans
};

// What a tile may need in a buffer: 64 KiB, a quarter more for overhang, and again for padding.
inline constexpr int64_t kBufferBytes = 104 << 10;
inline constexpr int64_t kMaxListed = 512;
// In place of the stride of listed columns that are not evenly spaced.
inline constexpr int64_t kIndexed = -1;

struct Tiling {
  // axes[0] is a tile's columns, along which dst runs; axes[1] is its rows.
  Axis axes[kMaxRank];
  int rank;
  uint8_t loops[kMaxRank];  // the axes that hold more than one tile, innermost first
  int depth;
  int64_t tiles;
  Layout listed;  // Indexed: the dimensions that axes[0] stands for
  Pattern pattern;
  bool detours;  // Transpose: src goes through a buffer first, as its strides defeat the cache
  bool ordered;  // dst repeats memory: the tiles must run one by one, so that the last write wins

  const Axis& cols() const { return axes[0]; }
  const Axis& rows() const { return axes[1]; }
};

struct TilingRequest {
  int dst_width;
  int src_width;
  bool casts;
  bool large;  // memory sets the pace, not the cache
};

void choose_tiling(const Layout& layout, const TilingRequest& request, Tiling& tiling);

}  // namespace typedcopy::cpu

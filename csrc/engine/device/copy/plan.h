// Which kernel serves a copy on a device, and its arguments.
#pragma once

#include <algorithm>
#include <functional>

#include "engine/core/transfer.h"
#include "engine/device/core/indexer.h"

namespace typedcopy::device {

enum class Pattern {
  Contiguous,   // one run on each side, both aligned to packets
  Unaligned,    // one run on each side, not both aligned
  Rows,         // many runs on each side, all aligned
  Strided,      // any other copy; dst is written in packets if it has aligned runs
  Transpose,    // the sides run along different dimensions
  Channels,     // a transpose in which one of the two dimensions is short
  Elementwise,  // dst repeats memory, or a complex element is aligned only to its parts
};

// The elements in a packet, for the width of a copy's wider side.
constexpr int run_packet(int width) { return 16 / width; }
constexpr int strided_packet(int width) { return std::min(8, run_packet(width)); }
constexpr int transposed_packet(int width) { return std::min(4, run_packet(width)); }

// Pattern::Channels needs its short dimension to be smaller than this.
inline constexpr int kMaxChannels = 32;

// The sides of a copy's Indexer.
enum Side { kTo, kFrom };

struct CopyPlan {
  Pattern pattern;
  char* dst;
  const char* src;
  Cast cast;
  // A copy that changes no bits moves words of this many bytes, up to 16, in place of its elements.
  // For any other copy this is 0.
  int word;
  bool in_packets;  // or else in single elements
  bool ordered;     // dst repeats memory, so one thread does all the writes
  Dim cols;         // the innermost dimension of dst
  Dim rows;         // for Transpose and Channels, the innermost dimension of src
  // For Transpose and Channels, this has the dimensions other than `cols` and `rows`. For Rows,
  // Strided and Elementwise it has them all, and counts packets if `in_packets` is set.
  Indexer<uint32_t, 2> indexer;
};

// A copy has several plans only if it is too large to index with 32 bits.
void for_each_plan(const Transfer& transfer, const std::function<void(const CopyPlan&)>& visit);

const char* describe(const CopyPlan& plan);

}  // namespace typedcopy::device

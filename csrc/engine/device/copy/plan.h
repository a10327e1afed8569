// Which kernel serves a copy on a device, and its arguments.
#pragma once

#include <algorithm>
#include <functional>

#include "engine/core/transfer.h"
#include "engine/device/core/indexer.h"

namespace typedcopy::device {

enum class Pattern {
  Contiguous,   // one run on each side, both aligned to packets
  Unaligned,    // the same, not aligned
  Rows,         // many such runs, all aligned
  Strided,      // anything else with a run of aligned packets in dst, or without one
  Transpose,    // the sides run along different dimensions
  Channels,     // the same, and one of the two is short
  Elementwise,  // dst repeats memory, or a complex element is aligned only to its parts
};

// The elements in a packet, for the width of a copy's wider side.
constexpr int run_packet(int width) { return 16 / width; }
constexpr int strided_packet(int width) { return std::min(8, run_packet(width)); }
constexpr int transposed_packet(int width) { return std::min(4, run_packet(width)); }

// With this many, a dimension is no longer short.
inline constexpr int kMaxChannels = 32;

// The sides of a copy's Indexer.
enum Side { kTo, kFrom };

struct CopyPlan {
  Pattern pattern;
  char* dst;
  const char* src;
  Cast cast;
  // For a copy that changes no bits: the width, up to 16, of the words that stand for its elements.
  // Else 0.
  int word;
  bool in_packets;  // or else in single elements
  bool ordered;     // dst repeats memory, so one thread does all the writes
  Dim cols;         // the innermost dimension of dst
  Dim rows;         // Transpose and Channels: that of src
  // Transpose and Channels: the other dimensions. Else all of them, by the packet if there are any.
  Indexer<uint32_t, 2> indexer;
};

// There are several only for a copy that is too large for 32 bits.
void for_each_plan(const Transfer& transfer, const std::function<void(const CopyPlan&)>& visit);

const char* describe(const CopyPlan& plan);

}  // namespace typedcopy::device

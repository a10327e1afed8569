// Runs a map a tile at a time. An operand whose type or layout the kernel cannot take is copied
// through a buffer by the copy planner, so one kernel serves every dtype and layout.
#pragma once

#include "engine/cpu/machine.h"
#include "engine/cpu/map/strip.h"

namespace typedcopy::cpu {

struct MapFunction {
  StripKernel kernel;
  int64_t unbuffered_tile = 1 << 14;  // elements
};

// For rows of fewer elements than this, starting each row costs a kernel more than a buffer does.
inline constexpr int64_t kMinRow = 64;

class MapPlan {
 public:
  // The map must have been simplified, and outlive the plan. Its dimensions may be reordered.
  MapPlan(const Machine& machine, Map& map, MapFunction function);

  int64_t tiles() const { return tiles_; }

  // Runs tiles [first, last). Threads may run separate ranges at once, unless dst repeats.
  void run(int64_t first, int64_t last) const;

 private:
  class Buffer;

  bool bring_rows_forward();
  bool needs_no_buffer(int operand) const;
  void size_tile(int64_t elements, int64_t max_cols);
  char* least_aligned_tile() const;

  const Machine& machine_;
  Map& map_;
  const MapFunction function_;
  // If true, a tile is rows of the first two dimensions. If not, it is one run over the first few.
  bool by_rows_;
  int spanned_ = 0;
  int64_t tile_[kMaxRank];
  int64_t tiles_ = 1;
  bool is_buffered_[kMaxOperands] = {};
};

}  // namespace typedcopy::cpu

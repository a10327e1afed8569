// Runs a map a tile at a time. An operand that is not as the kernel wants it passes through a
// buffer, and the copy planner gets it there: so a kernel serves every dtype and layout.
#pragma once

#include "engine/cpu/machine.h"
#include "engine/cpu/map/strip.h"

namespace typedcopy::cpu {

struct MapFunction {
  StripKernel kernel;
  int64_t unbuffered_tile = 1 << 14;  // elements
};

// Below this, starting a row costs a kernel more than a buffer does.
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
  bool is_usable(int operand) const;
  void size_tile(int64_t elements, int64_t max_cols);
  char* least_aligned_tile() const;

  const Machine& machine_;
  Map& map_;
  const MapFunction function_;
  // Either a tile is rows of the first two dimensions, or it is one run over the first few.
  bool by_rows_;
  int spanned_ = 0;
  int64_t tile_[kMaxRank];
  int64_t tiles_ = 1;
  bool is_buffered_[kMaxOperands] = {};
};

}  // namespace typedcopy::cpu

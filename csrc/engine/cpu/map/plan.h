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

inline constexpr int64_t kLeastTile = 512;  // elements

// Whether the first two dimensions make a good tile. Starting a short row, or a tile of few rows,
// costs a kernel more than a buffer does.
inline bool has_long_rows(const Map& map) {
  return map.dims[0].size >= 64 &&
         (map.rank() <= 2 || map.dims[0].size * map.dims[1].size >= kLeastTile);
}

class MapPlan {
 public:
  // The map must have been simplified, and outlive the plan.
  MapPlan(const Machine& machine, const Map& map, MapFunction function);

  int64_t tiles() const { return tiles_; }

  // Runs tiles [first, last). Threads may run separate ranges at once, unless dst repeats.
  // `resumes` says that this thread's last run was of a map that differs from this one only in
  // where its operands start. The buffers then keep their plans, and what they hold of repeating
  // inputs.
  void run(int64_t first, int64_t last, bool resumes = false) const;

 private:
  class Buffer;

  bool lists_positions(int operand) const;
  bool is_dense_in_rows(int operand, int64_t stride) const;
  int64_t buffer_width(int operand) const;
  bool needs_no_buffer(int operand) const;
  void size_tile(int64_t elements);
  void order_loops();
  char* least_aligned_tile() const;

  const Machine& machine_;
  const Map& map_;
  const MapFunction function_;
  // If true, a tile is rows of the first two dimensions. If not, it is one run over the first few.
  bool by_rows_;
  int spanned_ = 0;
  int64_t tile_[kMaxRank];
  uint8_t loops_[kMaxRank];  // the dimensions, from the one that is walked first
  int64_t tiles_ = 1;
  bool is_buffered_[kMaxOperands] = {};
  bool repeats_[kMaxOperands] = {};  // a buffered operand has a stride of 0
};

}  // namespace typedcopy::cpu

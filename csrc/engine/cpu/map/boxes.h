// Runs a map with an input that does not run along dst, such as a transposed one.
//
// The map is cut into boxes that fit the second-level cache. The copy planner packs each such
// input's part of a box in dst's order, and what is then left to do is a map along runs.
#pragma once

#include <functional>

#include "engine/cpu/map/plan.h"

namespace typedcopy::cpu {

// Chooses the kernel for a simplified map, and may change how it takes its operands.
using ChooseFunction = std::function<MapFunction(Map&)>;

class BoxPlan {
 public:
  // The map must have been simplified. It and `choose` must outlive the plan.
  BoxPlan(const Machine& machine, const Map& map, const ChooseFunction& choose, bool is_large);

  static bool is_needed(const Map& map, bool is_large);

  int64_t boxes() const { return boxes_; }

  // Runs boxes [first, last). Threads may run separate ranges at once.
  void run(int64_t first, int64_t last) const;

 private:
  void grow(const int* order, int64_t run, int64_t most);
  void pack(Map& box, int operand, char* buffer) const;

  const Machine& machine_;
  const Map& map_;
  const ChooseFunction& choose_;
  const bool is_large_;  // the map does not fit the cache
  bool is_packed_[kMaxOperands] = {};
  int64_t extents_[kMaxRank];
  int64_t elements_ = 1, boxes_ = 1;
};

}  // namespace typedcopy::cpu

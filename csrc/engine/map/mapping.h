// Builds a Map from arrays and numbers.
#pragma once

#include "engine/copy/copy.h"
#include "engine/map/map.h"

namespace typedcopy {

// A map over a shape with at least one element. Each operand comes with the type that the function
// sees it as, and is broadcast along the dimensions that it lacks or in which it has size 1.
class Mapping : public Map {
 public:
  // Starts a map over dst's shape.
  Mapping(const Runtime& runtime, const Array& dst, const ScalarInfo& seen);
  // Starts a fold over `sizes`, to which dst broadcasts. Until `finish`, dst is held as `seen`.
  Mapping(const Runtime& runtime, Sizes sizes, const Array& dst, const ScalarInfo& seen);

  Operand& add(const Array& input, const ScalarInfo& seen);
  Operand& add(const Number& constant, const ScalarInfo& seen);
  Operand& add(const Term& term, const ScalarInfo& seen, double fallback);
  // Adds an array and never stages it. Use this for one that a pass over the map writes.
  Operand& add_in_place(const Array& array, const ScalarInfo& seen);
  void add_noise(uint64_t seed);

  // Call this once the map has run. If dst was staged, it copies the temporary to dst.
  void finish() const;

 private:
  void start(const Array& dst, const ScalarInfo& seen, bool is_staged);

  const Runtime& runtime_;
  const Sizes sizes_;  // the map has no dimensions for those of size 1
  // Temporaries for the operands that are cast outside the map. dst's, if it has one, comes first.
  std::vector<Temporary> staged_;
  std::optional<Array> staged_dst_;
};

// Converts a number to a value of `scalar`, which must not be a narrow float.
Constant constant_of(const Number& number, const ScalarInfo& scalar);

}  // namespace typedcopy

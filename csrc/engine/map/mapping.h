// From arrays and numbers to a Map.
#pragma once

#include "engine/copy/copy.h"
#include "engine/map/map.h"

namespace typedcopy {

// A map over a shape with at least one element. Each operand comes with the type that the function
// sees it as, and is repeated along the dimensions in which it has size 1, or none.
class Mapping : public Map {
 public:
  // Over dst's shape.
  Mapping(const Runtime& runtime, const Array& dst, const ScalarInfo& seen);
  // For a fold, in which dst repeats. It is stored as it is seen until `finish`.
  Mapping(const Runtime& runtime, Sizes sizes, const Array& dst, const ScalarInfo& seen);

  Operand& add(const Array& input, const ScalarInfo& seen);
  Operand& add(const Number& constant, const ScalarInfo& seen);
  Operand& add(const Term& term, const ScalarInfo& seen, double fallback);
  // For an array that a pass over the map writes, so that no copy could stand in for it.
  Operand& add_in_place(const Array& array, const ScalarInfo& seen);
  // Each element's index in row-major order.
  void add_position();

  // Once the map has run.
  void finish() const;

 private:
  void start(const Array& dst, const ScalarInfo& seen, bool is_staged);

  const Runtime& runtime_;
  const Sizes sizes_;  // the map has no dimensions for those of size 1
  // Operands whose cast is not part of the map. dst's temporary is the first.
  std::vector<Temporary> staged_;
  std::optional<Array> staged_dst_;
};

// A number as a value of a type that is not a narrow float.
Constant constant_of(const Number& number, const ScalarInfo& scalar);

}  // namespace typedcopy

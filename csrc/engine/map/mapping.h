// Builds a Map from arrays and numbers.
#pragma once

#include "engine/copy/copy.h"
#include "engine/map/map.h"

namespace typedcopy {

// A map over a shape with at least one element. Each operand comes with the type that the function
// sees it as, and is broadcast along the dimensions that it lacks or in which it has size 1.
class Mapping : public Map {
 public:
  // Starts a map whose outputs have yet to be added.
  Mapping(const Runtime& runtime, Sizes sizes);
  // Starts a map over dst's shape.
  Mapping(const Runtime& runtime, const Array& dst, const ScalarInfo& seen);
  // Starts a fold over `sizes`, to which dst broadcasts. Until `finish`, dst is held as `seen`.
  Mapping(const Runtime& runtime, Sizes sizes, const Array& dst, const ScalarInfo& seen);

  // Outputs are added ahead of inputs. One that is `held_back` is not written before `finish`.
  void add_output(const Array& output, const ScalarInfo& seen, bool held_back = false);

  Operand& add(const Array& input, const ScalarInfo& seen);
  Operand& add(const Number& constant, const ScalarInfo& seen);
  Operand& add(const Term& term, const ScalarInfo& seen, double fallback);
  // Adds an array and never stages it. Use this for one that a pass over the map writes.
  Operand& add_in_place(const Array& array, const ScalarInfo& seen);
  void add_noise(uint64_t seed);
  // Takes the place of noise that the function ignores, at less cost.
  void add_unused_noise();

  // Call this once the map has run. It copies each output that was staged from its temporary.
  void finish() const;

 private:
  const Runtime& runtime_;
  const Sizes sizes_;  // the map has no dimensions for those of size 1
  // Temporaries for the operands that are cast outside the map. The outputs' come first.
  std::vector<Temporary> staged_;
  std::vector<Array> staged_outputs_;
};

// Converts a number to a value of `scalar`, which must not be a narrow float.
Constant constant_of(const Number& number, const ScalarInfo& scalar);

}  // namespace typedcopy

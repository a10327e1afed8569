// One run of an element kernel's code, or of a gradient's.
#pragma once

#include "engine/declared/description.h"
#include "engine/map/mapping.h"

namespace typedcopy {

// Operands are added in the order that the code takes them, with the outputs first. `declared` is
// the type that the code was made for; the array may have another.
class ElementRun {
 public:
  // `sizes` must have at least one element. If the code `may_fail`, no output is written until it
  // has run.
  ElementRun(const Runtime& runtime, Sizes sizes, bool may_fail = false);

  void write(const Array& output, const ScalarInfo& declared);
  void read(const Term& input, const ScalarInfo& declared, double fallback = 0);

  // With a seed, each output that is narrower than its computed type is rounded at random. It must
  // then be a real float.
  void run(const declared_kernels::Function& function, const Scalars& scalars,
           std::optional<uint64_t> seed = {});

 private:
  bool add_noise(uint64_t seed, const Scalars& scalars);

  const Runtime& runtime_;
  const bool may_fail_;
  Mapping map_;
  const ScalarInfo* declared_[kMaxOperands];
  const ScalarInfo* stored_[kMaxOutputs];
};

}  // namespace typedcopy

// One run of a declared kernel's body.
#pragma once

#include "engine/copy/copy.h"
#include "engine/declared/description.h"

namespace typedcopy {

// The code takes raw pointers. So an array that does not hold plain, aligned values of the type
// that it computes in passes through a temporary. Indices are those of Body::tensors.
class BodyRun {
 public:
  BodyRun(const Runtime& runtime, const Parameters& parameters);

  void read(int index, const Array& array, const ScalarInfo& seen);
  void read_zeros(int index, Sizes sizes, const ScalarInfo& seen);
  // For a tensor that the code does not mention.
  void read_sizes(int index, Sizes sizes);
  // It starts as zeros.
  void write(int index, const Array& array, const ScalarInfo& seen);

  // Throws std::length_error if the loops have 2^63 points or more, and as checked.h does.
  void run(const declared::Function& function, int loops);

 private:
  void hold(int index, const Array& array);

  const Runtime& runtime_;
  Body body_{};
  std::vector<Temporary> temporaries_;
  std::vector<std::pair<Array, Array>> staged_writes_;  // dst, and its temporary
};

}  // namespace typedcopy

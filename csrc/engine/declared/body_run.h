// One run of a declared kernel's body.
#pragma once

#include "engine/copy/copy.h"
#include "engine/declared/description.h"

namespace typedcopy {

// A body takes raw pointers. So an array passes through a temporary unless it holds plain, aligned
// values of the type that the body computes in. Indices are those of Body::tensors.
class BodyRun {
 public:
  BodyRun(const Runtime& runtime, const Parameters& parameters);

  void read(int index, const Array& array, const ScalarInfo& seen);
  void read_zeros(int index, Sizes sizes, const ScalarInfo& seen);
  // Passes only the sizes of a tensor that the body does not mention.
  void read_sizes(int index, Sizes sizes);
  // Adds an output, which starts as zeros.
  void write(int index, const Array& array, const ScalarInfo& seen);

  // Throws std::length_error if the loops have 2^63 points or more. The checks in checked.h may
  // throw their own errors.
  void run(const declared_kernels::Function& function, int loops);

 private:
  void hold(int index, const Array& array);

  const Runtime& runtime_;
  Body body_{};
  std::vector<Temporary> temporaries_;
  std::vector<std::pair<Array, Array>> staged_writes_;  // dst, and its temporary
};

}  // namespace typedcopy

// One run of a declared kernel's body.
#pragma once

#include "engine/copy/copy.h"
#include "engine/declared/description.h"

namespace typedcopy {

// A body takes raw pointers. So an array passes through a temporary unless it holds plain, aligned
// values of the type that the body needs: see Access. Indices are those of Body::tensors, and
// `declared` is the type that the body was made for.
class BodyRun {
 public:
  BodyRun(const Runtime& runtime, const declared_kernels::Code& code, const Scalars& scalars);

  void read(int index, const Array& array, const ScalarInfo& declared);
  void read_zeros(int index, Sizes sizes, const ScalarInfo& declared);
  // Passes only the sizes of a tensor that the body does not mention.
  void read_sizes(int index, Sizes sizes);
  // Adds an input that the body also writes.
  void update(int index, const Array& array, const ScalarInfo& declared);
  // Adds an output, which starts as zeros.
  void write(int index, const Array& array, const ScalarInfo& declared);

  // Throws std::length_error if the loops have 2^63 points or more. The checks in checked.h may
  // throw their own errors. On the host, the updated arrays are then as they were.
  void run(const declared_kernels::Function& function);

 private:
  const ScalarInfo& needed(int index, const ScalarInfo& declared) const;
  void hold(int index, const Array& array);
  void run_on_host(const declared_kernels::Function& function, int64_t points) const;

  const Runtime& runtime_;
  const declared_kernels::Code& code_;
  Body body_{};
  bool updates_in_place_ = false;
  std::vector<std::pair<int, Array>> outputs_;  // by index; those that are written directly
  std::vector<Temporary> temporaries_;
  std::vector<std::pair<Array, Array>> staged_writes_;  // dst, and its temporary
};

}  // namespace typedcopy

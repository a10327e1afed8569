// Copies within the host or within one device, and temporary arrays.
#pragma once

#include <vector>

#include "engine/core/runtime.h"

namespace typedcopy {

// The two sides must not overlap. For `fresh`, see cpu::PlanOptions.
void run_transfer(const Runtime& runtime, const Transfer& transfer, bool fresh = false);

// Copies a src that broadcasts to dst and does not overlap it. dst may be empty.
void copy(const Runtime& runtime, const Array& dst, const Array& src, bool fresh = false);

// Copies an array or a number into dst. A number is rounded to float32 on the way.
void fill(const Runtime& runtime, const Array& dst, const Term& src);

// Sets every bit to 0.
void clear(const Runtime& runtime, const Array& dst);

// A contiguous array with memory of its own.
class Temporary : public Array {
 public:
  Temporary(const Runtime& runtime, Sizes sizes, const ScalarInfo& scalar);
  Temporary(Temporary&&) = default;

 private:
  std::vector<int64_t> geometry_;
  Memory memory_;
};

}  // namespace typedcopy

// Which copies are ours. The rest go to torch, and are counted.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>

#include "torch/table/table.h"

namespace typedcopy {

// Whether torch has nothing to add to a tensor's type and memory, but for autograd.
bool is_plain(const Tensor& tensor);

// Each gives the reason to leave something to torch, or null.

// A mode or a transform is active.
const char* why_foreign_thread();
// The tensor is more than its type and its memory.
const char* why_foreign(const Tensor& tensor);
// No kernels serve the type. Loads the device's, the first time.
const char* why_foreign(c10::Device device, c10::Layout layout, c10::ScalarType dtype);
// The audit found that our values are not torch's.
const char* why_foreign(c10::ScalarType dst, c10::ScalarType src);
// All of the above.
const char* why_delegated(const Tensor& dst, const Tensor& src);

struct Stats {
  std::atomic<int64_t> native;
  std::atomic<int64_t> delegated;

  void count_native() { native.fetch_add(1, std::memory_order_relaxed); }
  void count_delegated() { delegated.fetch_add(1, std::memory_order_relaxed); }
};
inline Stats stats;

}  // namespace typedcopy

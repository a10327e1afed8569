// Which copies are ours. The rest go to torch, and are counted.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>

#include "binding/table.h"

namespace typedcopy {

// Each gives the reason to leave something to torch, or null.
const char* why_foreign_thread();               // a mode or a transform is active
const char* why_foreign(const Tensor& tensor);  // it is more than its type and its memory
const char* why_foreign(TypeID type);           // no kernels serve it
const char* why_delegated(const Tensor& dst, const Tensor& src);  // all of the above

struct Stats {
  std::atomic<int64_t> native;
  std::atomic<int64_t> delegated;
};
inline Stats stats;

}  // namespace typedcopy

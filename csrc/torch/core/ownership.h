// Which copies are ours. The rest go to torch, and are counted.
#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>

#include "torch/table/table.h"

namespace typedcopy {

// Whether a tensor is only its type and its memory, apart from autograd: torch does not wrap it or
// dispatch it specially.
bool is_plain(const Tensor& tensor);

// Each of these functions returns a reason to leave the work to torch, or null if it finds none.

// Finds a reason if a dispatch mode, a tracer or a functorch transform is active in this thread.
const char* why_foreign_thread();
// Finds a reason if the tensor is undefined, not plain, dual or on the meta device.
const char* why_foreign(const Tensor& tensor);
// Finds a reason if no kernels serve the type. The first call for a backend loads its kernels.
const char* why_foreign(c10::Device device, c10::Layout layout, c10::ScalarType dtype);
// Finds a reason if the audit showed that our cast differs from torch's.
const char* why_foreign(c10::ScalarType dst, c10::ScalarType src);
// Makes all of the checks above for a copy. A copy between sparse tensors is also left to torch.
const char* why_delegated(const Tensor& dst, const Tensor& src);

struct Stats {
  std::atomic<int64_t> native;
  std::atomic<int64_t> delegated;

  void count_native() { native.fetch_add(1, std::memory_order_relaxed); }
  void count_delegated() { delegated.fetch_add(1, std::memory_order_relaxed); }
};
inline Stats stats;

// A quick test of a few bits, which nearly every CPU tensor passes.
bool is_ordinary(const Tensor& tensor);

}  // namespace typedcopy

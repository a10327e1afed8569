// Copies within host memory, on torch's threads.
#pragma once

#include <ATen/Parallel.h>

#include <string>

#include "binding/table.h"
#include "core/transfer.h"

namespace typedcopy {

// Waking a thread takes about as long as moving this much.
inline constexpr int64_t kBytesPerThread = 128 << 10;

// Calls run(first, last) for ranges of `count` like tasks, which move `bytes` in all.
template <class Run>
void share(int64_t count, int64_t bytes, const Run& run) {
  const int64_t shares = bytes / kBytesPerThread;
  if (shares < 2) return run(0, count);
  at::parallel_for(0, count, ceil_div(count, shares), run);
}

// For a dst that is about to be written whole: see prepare_fresh_pages.
bool prepare_if_fresh(const Tensor& dst, char* data);

// The two sides must not overlap. For `fresh`, see make_plan.
void run_on_host(const Transfer& transfer, bool fresh = false);

// What run_on_host would do.
std::string describe_on_host(const Transfer& transfer);

}  // namespace typedcopy

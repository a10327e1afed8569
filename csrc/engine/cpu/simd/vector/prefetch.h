// Fetching memory before it is needed.
#pragma once

#include "engine/cpu/copy/kernels.h"
#include "engine/cpu/simd/vector/vector.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// The address need not be valid. On Zen 5, a hint to stop at the second level is slower.
TYPEDCOPY_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));
}

// The hardware's prefetcher cannot keep memory busy with several runs, least of all a written one.
TYPEDCOPY_INLINE void prefetch_ahead(const char* from, int64_t bytes, int64_t distance = 2048) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) prefetch(uintptr_t(from) + distance + at);
}

// Takes a kernel's share of a later tile's source, and prefetches it evenly over the kernel's
// iterations. In one burst the prefetches would fill the queue of misses and stall the kernel.
class Prefetcher {
 public:
  TYPEDCOPY_INLINE Prefetcher(Ahead* ahead, int64_t steps) {
    if (!ahead || ahead->done == ahead->runs) return;
    ahead_ = *ahead;
    const int64_t runs = (ahead->runs - ahead->done + ahead->kernels - 1) / ahead->kernels;
    --ahead->kernels;
    ahead->done += runs;
    ahead_.runs = ahead->done;
    const int64_t lines = runs * (ahead_.run_bytes + kCacheLine - 1) / kCacheLine;
    per_step_ = (lines + steps - 1) / steps;
    start_run();
  }

  TYPEDCOPY_INLINE void step() {
    for (int64_t i = 0; i < per_step_; ++i) {
      prefetch(line_);
      line_ += kCacheLine;
      if (line_ < end_) continue;
      ++ahead_.done;
      if (ahead_.done == ahead_.runs) {
        per_step_ = 0;
        return;
      }
      start_run();
    }
  }

 private:
  TYPEDCOPY_INLINE void start_run() {
    const uintptr_t start = ahead_.at + offset_of(ahead_.done, ahead_.stride, ahead_.offsets);
    line_ = start & -kCacheLine;
    end_ = start + ahead_.run_bytes;
  }

  Ahead ahead_{};
  int64_t per_step_ = 0;
  uintptr_t line_ = 0, end_ = 0;
};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

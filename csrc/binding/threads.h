// Work on torch's threads.
#pragma once

#include <c10/util/FunctionRef.h>

#include "core/layout.h"

namespace typedcopy {

// Waking a thread takes about as long as moving this much.
inline constexpr int64_t kBytesPerThread = 128 << 10;
// torch does this many elements alone. A process that has started no threads can fork safely, so we
// must not start them sooner.
inline constexpr int64_t kSerialElements = 1 << 15;

struct Work {
  int64_t elements;
  int64_t width;  // the bytes that each moves

  int64_t shares() const {
    return elements > kSerialElements ? elements * width / kBytesPerThread : 1;
  }
};

// How many threads this one can share work among, itself included.
int usable_threads();

using Tasks = c10::function_ref<void(int64_t first, int64_t last)>;

// Calls run(first, last) for ranges of at least `least` tasks, in this thread's float mode.
void in_parallel(int64_t tasks, int64_t least, Tasks run);

// The same for like tasks, on as many threads as their work is worth.
template <class Run>
void share(int64_t tasks, Work work, const Run& run) {
  if (work.shares() < 2) return run(0, tasks);
  in_parallel(tasks, ceil_div(tasks, work.shares()), run);
}

}  // namespace typedcopy

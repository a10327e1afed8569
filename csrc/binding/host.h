// Copies within host memory, on torch's threads.
#pragma once

#include <string>

#include "core/transfer.h"

namespace typedcopy {

// Waking a thread takes about as long as moving this much.
inline constexpr int64_t kBytesPerThread = 128 << 10;

// The two sides must not overlap. For `fresh`, see make_plan.
void run_on_host(const Transfer& transfer, bool fresh = false);

// What run_on_host would do.
std::string describe_on_host(const Transfer& transfer);

}  // namespace typedcopy

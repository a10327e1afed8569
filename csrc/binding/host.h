// Copies within host memory, on torch's threads.
#pragma once

#include <string>

#include "core/transfer.h"

namespace typedcopy {

// The two sides must not overlap. For `fresh`, see make_plan.
void run_on_host(const Transfer& transfer, bool fresh = false);

// What run_on_host would do.
std::string describe_on_host(const Transfer& transfer);

}  // namespace typedcopy

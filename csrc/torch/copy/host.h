// Copies within host memory, on torch's threads.
#pragma once

#include <string>

#include "engine/core/transfer.h"
#include "torch/table/table.h"

namespace typedcopy {

// Whether a dst is large, untouched, and about to be written whole: see is_untouched.
bool is_fresh(const Tensor& dst);
// Asks for huge pages if dst is fresh, and returns whether it is.
bool prepare_if_fresh(const Tensor& dst);

// Describes the copy plan that run_transfer would follow on the host.
std::string describe_on_host(const Transfer& transfer, bool fresh = false);

}  // namespace typedcopy

// Copies within host memory, on torch's threads.
#pragma once

#include <string>

#include "engine/core/transfer.h"
#include "torch/table/table.h"

namespace typedcopy {

// Whether a dst is large, untouched, and about to be written whole: see is_untouched.
bool is_fresh(const Tensor& dst);
// The same, and if so asks for huge pages.
bool prepare_if_fresh(const Tensor& dst);

// What run_transfer would do there.
std::string describe_on_host(const Transfer& transfer, bool fresh = false);

}  // namespace typedcopy

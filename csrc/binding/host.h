// Copies within host memory, on torch's threads.
#pragma once

#include <string>

#include "binding/table.h"
#include "binding/threads.h"
#include "core/transfer.h"

namespace typedcopy {

// Whether a dst is large, untouched, and about to be written whole: see is_untouched.
bool is_fresh(const Tensor& dst);
// The same, and if so asks for huge pages.
bool prepare_if_fresh(const Tensor& dst, char* data);

// The two sides must not overlap. For `fresh`, see make_plan.
void run_on_host(const Transfer& transfer, bool fresh = false);

// What run_on_host would do.
std::string describe_on_host(const Transfer& transfer, bool fresh = false);

}  // namespace typedcopy

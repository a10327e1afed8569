// typedcopy inside torch's dispatcher.
#pragma once

#include <string>

namespace typedcopy {

// Makes the table the aten::_copy_from of each backend that asks for it, for good.
void register_device_copies();

// Defines torch.ops.typedcopy, for good. One binding in a process may.
void register_operators();

// `_opaque_copy` in that namespace: `copy_` as an operator that a compiler does not look into.
void define_opaque_copy(const std::string& space);

// Sends aten::copy_ on the CPU through the table while more calls have entered than left.
void enter_acceleration();
void leave_acceleration();

}  // namespace typedcopy

// typedcopy inside torch's dispatcher.
#pragma once

#include <string>

namespace typedcopy {

// Registers the table as aten::_copy_from for each backend that asks for it. It is never undone.
void register_device_copies();

// Defines torch.ops.typedcopy. That is never undone, so only one binding in a process may do it.
void register_operators();

// Defines `_opaque_copy` in the namespace `space`. It is a `copy_` that compilers do not look into.
void define_opaque_copy(const std::string& space);

// aten::copy_ on the CPU goes through the table until every enter has been matched by a leave.
void enter_acceleration();
void leave_acceleration();

}  // namespace typedcopy

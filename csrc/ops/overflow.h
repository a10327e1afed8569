// overflow="raise": finding the first value that does not fit, and saying so.
#pragma once

#include "ops/converter.h"

namespace typedcopy::ops {

// Throws std::overflow_error if there is one in a result of these sizes. Waits for a device.
void check_overflow(const Converter& converter, const Sizes& sizes);

}  // namespace typedcopy::ops

// The shipped kernels inside torch's dispatcher, for typedcopy/kernels.h.
#pragma once

#include "ops/kernel_library.h"

namespace typedcopy::ops {

// For good, as register_operators is.
void register_kernel_operators(KernelLibrary& shipped);

}  // namespace typedcopy::ops

// Trials that between them launch every kernel of a device's library. Each function throws a
// Mismatch for a kernel that is wrong. tests/devices/test_self_check.py holds them to "every".
#pragma once

#include "engine/blocks/codec.h"
#include "engine/declared/description.h"
#include "engine/self_check/trials.h"

namespace typedcopy::self_check {

// The copies, fused casts and folds.
void check_primitives(Trials& trials);

// Each of these takes the same entry of the CPU's library and of the device's.

void check_format(Trials& trials, const blocks::Codec& on_host, const blocks::Codec& on_device);

// A body kernel is not tried, since invented values could lead it outside its tensors.
void check_kernel(Trials& trials, const declared_kernels::Description& on_host,
                  const declared_kernels::Description& on_device);

}  // namespace typedcopy::self_check

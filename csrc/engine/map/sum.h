// Sums of real and complex floats, accumulated in at least float32.
#pragma once

#include "engine/core/runtime.h"
#include "engine/map/scale_grid.h"

namespace typedcopy {

// Sums over the dimensions along which dst would broadcast to src.
void sum(const Runtime& runtime, const Array& dst, const Array& src,
         device::FoldLaunch launch = {});

// Sums each block of src into one element of dst.
void sum_blocks(const Runtime& runtime, Sizes lengths, const Array& dst, const Array& src);

}  // namespace typedcopy

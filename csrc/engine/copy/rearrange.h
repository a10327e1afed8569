// Copies between views. dst shares no memory with src. For `fresh`, see cpu::PlanOptions.
#pragma once

#include "engine/core/runtime.h"

namespace typedcopy {

// Dimension i of src is dimension places[i] of dst.
void transpose(const Runtime& runtime, Array dst, const Array& src, Sizes places, bool conjugate,
               bool fresh);

// Copies every steps[i]-th element of src along each dimension i.
void stride(const Runtime& runtime, const Array& dst, Array src, Sizes steps, bool fresh);

// The adjoint of `stride`: copies src to every steps[i]-th element of dst, and zeroes the rest.
void inflate(const Runtime& runtime, Array dst, const Array& src, Sizes steps);

}  // namespace typedcopy

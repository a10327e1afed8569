// The vector operations of one instruction set. Kernels include this, and none of its parts.
//
// All of simd/ is compiled once for each set, with TYPEDCOPY_ISA naming the namespace. Only
// target.h, x86.h and neon.h know which set that is. Nothing in simd/ may call an inline function
// from outside it that is not forced inline: the linker could hand that function's AVX copy to
// callers that run without AVX.
#pragma once

#include "engine/cpu/simd/vector/portable.h"

#ifdef TYPEDCOPY_OPERATIONS
#include TYPEDCOPY_OPERATIONS
#else
namespace typedcopy::cpu::TYPEDCOPY_ISA {
using namespace portable;
}
#endif

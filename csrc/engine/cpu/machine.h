// What this processor can do, asked once.
#pragma once

#include <bit>
#include <string_view>
#include <vector>

#include "engine/core/transfer.h"
#include "engine/cpu/map/strip.h"

namespace typedcopy::cpu {

struct Machine {
  const char* isa;
  const CastTable* casts;
  const MoveTable* moves;
  const ArithmeticTable* arithmetic;
  const StripKernel* fused;  // in the order of fused::Functions
  int64_t cache_bytes;       // a copy that touches more than this cannot stay in cache
  // Its own prefetcher cannot keep memory busy along one run. Where it can, help only slows it.
  bool needs_software_prefetch = false;

  // Null where the bits stay as they are.
  Kernel kernel_for(const Cast& cast) const {
    return casts->casts[cast.dst.scalar->id * casts->count + cast.src.scalar->id];
  }

  const MoveKernels& moves_of(int width) const {
    return moves->by_log2_width[std::countr_zero(unsigned(width))];
  }
};

// One for each instruction set that the processor has, widest first, from the one named `cap` on if
// that is not empty. Throws std::invalid_argument for an unknown name.
std::vector<Machine> usable_machines(std::string_view cap = {});

// The first of those. It is all that cpu.so exports, and the build asks the linker for it by name.
[[gnu::visibility("default")]] Machine detect_machine(std::string_view cap) asm(
    "typedcopy_detect_machine");

}  // namespace typedcopy::cpu

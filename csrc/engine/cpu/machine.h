// What this processor can do: its instruction sets, their kernels and its cache.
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
  const Kernel* const* spaced_casts;  // [dst][src], for any strides; null for most pairs
  const MoveTable* moves;
  const ArithmeticTable* arithmetic;
  const StripKernel* fused;  // in the order of fused::Functions
  int64_t cache_bytes;       // a copy that touches more than this cannot stay in cache
  // Whether the hardware prefetcher is too slow to keep memory busy along one run. On a processor
  // where it is fast enough, software prefetching only slows a copy down.
  bool needs_software_prefetch = false;

  // Returns null for a cast that leaves the bits as they are.
  Kernel kernel_for(const Cast& cast) const {
    return casts->casts[cast.dst.scalar->id * casts->count + cast.src.scalar->id];
  }

  const MoveKernels& moves_of(int width) const {
    return moves->by_log2_width[std::countr_zero(unsigned(width))];
  }
};

// A Machine for each instruction set that the processor has, widest first. If `cap` names a set,
// wider ones are left out. Throws std::invalid_argument for an unknown name.
std::vector<Machine> usable_machines(std::string_view cap = {});

// The widest usable machine. It is the only export of cpu.so, and the build links it in by name.
[[gnu::visibility("default")]] Machine detect_machine(std::string_view cap) asm(
    "typedcopy_detect_machine");

}  // namespace typedcopy::cpu

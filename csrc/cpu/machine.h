// What this processor can do, asked once.
#pragma once

#include <string_view>

#include "cpu/kernels.h"

namespace typedcopy::cpu {

struct Machine {
  const char* isa;
  const CastTable* casts;
  const MoveTable* moves;
  int64_t cache_bytes;  // a copy that touches more than this cannot stay in cache
};

// The widest instruction set that the processor has, up to the one named `cap` if that is not
// empty. Throws std::invalid_argument for an unknown name.
Machine detect_machine(std::string_view cap);

}  // namespace typedcopy::cpu

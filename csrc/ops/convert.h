// typedcopy.convert: scale, round and saturate on the way through a cast.
#pragma once

#include "ops/rules.h"
#include "ops/term.h"

namespace typedcopy::ops {

struct ConvertOptions {
  Term scale = {}, bias = {};
  Overflow overflow = Overflow::Torch;
  Rounding rounding = Rounding::Torch;
  uint64_t seed = 0;
  c10::MemoryFormat memory_format = c10::MemoryFormat::Preserve;
  Tensor out = {};
};

// Throws std::overflow_error for Overflow::Raise.
Tensor convert(const Tensor& src, std::optional<c10::ScalarType> dtype,
               const ConvertOptions& options);

}  // namespace typedcopy::ops

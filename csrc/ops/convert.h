// typedcopy.convert: scale, round and saturate on the way through a cast.
#pragma once

#include "ops/mapping.h"
#include "ops/rules.h"

namespace typedcopy::ops {

// A scale or a bias: a tensor, a number, or neither.
struct Term {
  Tensor tensor;
  std::optional<c10::Scalar> number = {};

  bool is_given() const { return tensor.defined() || number; }
};

struct ConvertOptions {
  Term scale = {}, bias = {};
  Overflow overflow = Overflow::Torch;
  Rounding rounding = Rounding::Torch;
  uint64_t seed = 0;
  c10::MemoryFormat memory_format = c10::MemoryFormat::Preserve;
  Tensor out = {};
};

// Throws std::overflow_error for Overflow::Raise.
Tensor convert(const Tensor& src, std::optional<c10::ScalarType> dtype, ConvertOptions options);

// Checks a scale or a bias. As in torch, a CPU tensor of rank 0 goes with any device.
void place_term(Term& term, const char* name, const Tensor& src);

}  // namespace typedcopy::ops

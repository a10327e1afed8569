// The work of typedcopy.convert: scale, round and saturate on the way through a cast.
#pragma once

#include "engine/core/runtime.h"
#include "scalar/rules.h"

namespace typedcopy {

// The types and options that decide how values are converted. A Conversion refers to no data.
struct Conversion {
  const ScalarInfo &to, &from;
  bool is_affine = false;  // there is a scale or a bias
  // Whether the scale, or the bias, is a double with which torch would promote a float32 to double.
  bool scale_widens = false, bias_widens = false;
  Overflow overflow = Overflow::Torch;
  Rounding rounding = Rounding::Torch;

  bool is_wide() const;  // the value to be rounded is a double
  bool can_overflow() const;
  bool is_plain_cast() const;
};

struct ConvertInputs {
  Array src;
  Term scale = {}, bias = {};
  uint64_t seed = 0;
};

// The inputs broadcast to dst. Each shares no byte with it, or is dst element for element.
void convert(const Runtime& runtime, const Conversion& how, const Array& dst,
             const ConvertInputs& inputs);

// The row-major index of the first element that does not fit, in a result of these sizes. On a
// device, this waits for the queued work.
std::optional<int64_t> find_overflow(const Runtime& runtime, const Conversion& how, Sizes sizes,
                                     const ConvertInputs& inputs);

}  // namespace typedcopy

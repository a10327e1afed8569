// The work of a block format's quantize, dequantize and fake_quantize.
//
// Values are half, bfloat16 or float32, and their last dimension is whole blocks. Codes may be
// stored in elements of any width.
#pragma once

#include "engine/codec.h"
#include "engine/runtime.h"

namespace typedcopy::blocks {

// A tensor in a block format. It has the last two only if the format has.
struct Encoded {
  Array codes, scales;
  std::optional<Array> zero_points = {};
  std::optional<Array> global_scale = {};  // an aligned float32
};

struct Encoding {
  int64_t length;  // of a block
  // By default the floor; but with stochastic rounding, the least under which nothing saturates.
  std::optional<ScaleRounding> scale_rounding = {};
  std::optional<uint64_t> seed = {};                               // for stochastic rounding
  std::optional<Array> given_scales = {}, given_zero_points = {};  // in place of chosen ones
};

// Whether a type has the bits of half, bfloat16 or float32, as a scale like its source must.
bool can_hold_scales(const ScalarInfo& scalar);

ScaleRule scale_rule(const Codec& codec, const Encoding& how, const ScalarInfo& src);

// The one with which the largest magnitude takes the largest scale and the largest code.
void find_global_scale(const Runtime& runtime, const Codec& codec, const Array& global_scale,
                       const Array& src);

// It reads the global scale, and writes the rest.
void quantize(const Runtime& runtime, const Codec& codec, const Encoding& how, const Encoded& dst,
              const Array& src);

void dequantize(const Runtime& runtime, const Codec& codec, const Array& dst, const Encoded& src,
                bool global_scale_divides = false);

// Both, a tile at a time.
void fake_quantize(const Runtime& runtime, const Codec& codec, const Encoding& how,
                   const Array& dst, const Array& src, const std::optional<Array>& global_scale);

}  // namespace typedcopy::blocks

// The work of a block format's quantize, dequantize and fake_quantize.
//
// Values are half, bfloat16 or float32, and their last dimension is whole blocks. Codes may be
// stored in elements of any width.
#pragma once

#include "engine/blocks/codec.h"
#include "engine/core/runtime.h"

namespace typedcopy::blocks {

// A tensor in a block format. It has zero points or a global scale only if the block format does.
struct Encoded {
  Array codes, scales;
  std::optional<Array> zero_points = {};
  std::optional<Array> global_scale = {};  // an aligned float32
};

struct Encoding {
  int64_t length;  // of a block
  // The default is Floor or, with stochastic rounding, the least scale at which nothing saturates.
  std::optional<ScaleRounding> scale_rounding = {};
  std::optional<uint64_t> seed = {};                               // for stochastic rounding
  bool searches = false;                                           // see block_search.h
  std::optional<Array> given_scales = {}, given_zero_points = {};  // in place of chosen ones
};

// Whether a type has the bits of half, bfloat16 or float32, as a format::LikeSource scale must.
bool can_hold_scales(const ScalarInfo& scalar);

ScaleRule scale_rule(const Codec& codec, const Encoding& how, const ScalarInfo& src);

// Finds the global scale with which src's amax gets the largest block scale and the largest code.
void find_global_scale(const Runtime& runtime, const Codec& codec, const Array& global_scale,
                       const Array& src);

// Reads dst's global scale, and writes its other arrays.
void quantize(const Runtime& runtime, const Codec& codec, const Encoding& how, const Encoded& dst,
              const Array& src);

void dequantize(const Runtime& runtime, const Codec& codec, const Array& dst, const Encoded& src,
                bool global_scale_divides = false);

// Quantises and then dequantises, a tile at a time.
void fake_quantize(const Runtime& runtime, const Codec& codec, const Encoding& how,
                   const Array& dst, const Array& src, const std::optional<Array>& global_scale);

}  // namespace typedcopy::blocks

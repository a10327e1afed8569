// Block formats that together reach every path of the block kernels. They are few, and have only
// some of their kernels, since those take long to compile under sanitizers.
#pragma once

#include <array>

#include "engine/blocks/codec.h"

namespace typedcopy::checks {

// This block format is decoded by a table for each of the 256 scales.
struct SmallFloats {
  using Element = format::Float<2, 1, 1, format::Nan::None, format::Overflow::Saturate>;
  using Scale = format::Float<4, 3, 7, format::Nan::AllOnes, format::Overflow::Saturate>;
  static constexpr BlockTraits traits{16, /*per_byte=*/2, /*has_global_scale=*/true, false, false};
};

// This block format is decoded by product tables.
struct PowerScaled {
  using Element = SmallFloats::Scale;
  using Scale = format::Float<8, 0, 127, format::Nan::AllOnes, format::Overflow::Nonfinite,
                              format::Sign::None>;
  static constexpr BlockTraits traits{32, /*per_byte=*/1, false, false, false};
};

// This block format is decoded by a table for each block. Its blocks may have any length.
struct Affine {
  using Element = format::Nibble<8>;
  using Scale = format::LikeSource;
  static constexpr BlockTraits traits{0, /*per_byte=*/2, false, /*has_zero_points=*/true, true};
};

// The codecs of those three formats, in that order, with kernels for bfloat16 and float32.
using Codecs = std::array<blocks::Codec, 3>;

}  // namespace typedcopy::checks

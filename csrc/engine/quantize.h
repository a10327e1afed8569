// The work of typedcopy.quantize and typedcopy.dequantize.
#pragma once

#include "engine/blocks.h"
#include "engine/runtime.h"

namespace typedcopy {

struct Quantization {
  Sizes lengths;                      // of a block: see Blocks
  bool finds_scales = true;           // or else they are given
  std::optional<uint64_t> seed = {};  // for stochastic rounding
};

// `scales` has a float32 for each block.
void quantize(const Runtime& runtime, const Quantization& how, const Array& codes,
              const Array& scales, const Array& src);

// The product is in double if the scales `widen`: see Conversion.
void dequantize(const Runtime& runtime, Sizes lengths, const Array& dst, const Array& codes,
                const Term& scales, bool widen);

}  // namespace typedcopy

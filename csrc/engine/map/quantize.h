// The work of typedcopy.quantize and typedcopy.dequantize.
#pragma once

#include "engine/core/runtime.h"
#include "engine/map/scale_grid.h"

namespace typedcopy {

struct Quantization {
  Sizes lengths;                      // of a block: see ScaleGrid
  bool finds_scales = true;           // or else they are given
  std::optional<uint64_t> seed = {};  // for stochastic rounding
};

// `scales` has a float32 for each block; on a device it is contiguous. A given scale is replaced by
// NaN if its block has a NaN, or if it is 0 and its block is not.
void quantize(const Runtime& runtime, const Quantization& how, const Array& codes,
              const Array& scales, const Array& src);

// If `widen`, the product is in double: see Conversion::scale_widens. An integer dst saturates.
void dequantize(const Runtime& runtime, Sizes lengths, const Array& dst, const Array& codes,
                const Term& scales, bool widen);

// The gradients of quantising with given scales and dequantising again, as in torch's learnable
// fake quantiser.
struct FakeQuantization {
  Quantization how;
  const ScalarInfo& code;
  Array src, scales, grad;

  void gradient_of_src(const Runtime& runtime, const Array& dst) const;
  // Quantises again, so it may change `scales`.
  void gradient_of_scales(const Runtime& runtime, const Array& dst) const;
};

}  // namespace typedcopy

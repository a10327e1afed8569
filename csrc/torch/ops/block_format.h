// The operators of a block format from a declaration file.
#pragma once

#include <array>

#include "torch/dispatch/operator.h"
#include "torch/table/libraries.h"

namespace typedcopy::ops {

// Of quantize, dequantize and fake_quantize.
template <class T>
using ForEachFunction = std::array<T, 3>;

// Registers them with the generated schemas, for good. `index` is the format's in its libraries.
ForEachFunction<const Operator*> define_block_format(Libraries& libraries, int index,
                                                     const std::string& space,
                                                     const ForEachFunction<std::string>& schemas);

}  // namespace typedcopy::ops

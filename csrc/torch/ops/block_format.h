// The operators of a block format from a declaration file.
#pragma once

#include "torch/dispatch/operator.h"
#include "torch/table/libraries.h"

namespace typedcopy::ops {

// Registers a format's "quantize", "dequantize" or "fake_quantize", which is never undone. `index`
// is the format's place in its libraries.
const Operator& define_format_function(Libraries& libraries, int index, const std::string& space,
                                       std::string_view function, const std::string& schema);

}  // namespace typedcopy::ops

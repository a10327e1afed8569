// A fold is a map of two operands whose dst has stride 0 along some dimensions. It combines the
// elements of src that meet there. Both ways of combining start from 0.
#pragma once

#include <cstdint>

namespace typedcopy {

enum class Fold : uint8_t {
  Sum,
  Amax,  // the largest magnitude, or NaN if there is one
};

}  // namespace typedcopy

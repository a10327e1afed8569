// Casts done by torch alone, to learn what the installed release does.
#pragma once

#include <c10/core/ScalarType.h>

#include <optional>
#include <span>
#include <vector>

#include "scalar/format.h"

namespace typedcopy {

using Bytes = std::vector<char>;

// Empty if torch has no such cast. No mode sees it, and it gives no warning.
std::optional<Bytes> cast_by_torch(c10::ScalarType to, c10::ScalarType from,
                                   std::span<const char> values);

// As declared; or, where that is `ask_torch`, as torch casts to this dtype.
TorchCastRules ask_for_cast_rules(const ScalarInfo& scalar, c10::ScalarType dtype);

}  // namespace typedcopy

// Casts done by torch alone, to learn what the installed release does.
#pragma once

#include <c10/core/ScalarType.h>

#include <optional>
#include <span>
#include <vector>

#include "scalar/format.h"

namespace typedcopy {

using Bytes = std::vector<char>;

// Returns nothing if torch has no such cast. No dispatch mode sees the cast, and it never warns.
std::optional<Bytes> cast_by_torch(c10::ScalarType to, c10::ScalarType from,
                                   std::span<const char> values);

// The declared rules for casts to this type. A rule declared as `ask_torch` is found by trial.
TorchCastRules ask_for_cast_rules(const ScalarInfo& scalar, c10::ScalarType dtype);

}  // namespace typedcopy

// What torch offers in Python alone. The module fills this in before it defines any operator.
#pragma once

#include <cstdint>
#include <string>

namespace typedcopy::ops {

struct Hooks {
  // No C++ exception becomes an OverflowError on its way out of the dispatcher.
  void (*raise_overflow)(const std::string& message);
  // Of the innermost transform. The C++ header for this needs one that torch does not ship.
  int64_t (*current_level)();
};
inline Hooks hooks;

}  // namespace typedcopy::ops

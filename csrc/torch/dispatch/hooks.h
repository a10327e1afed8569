// Services that only Python offers. The extension module sets them before it defines any operator.
#pragma once

#include <cstdint>
#include <string>

namespace typedcopy::ops {

struct Hooks {
  // No C++ exception becomes an OverflowError on its way out of the dispatcher.
  void (*raise_overflow)(const std::string& message);
  // Returns the level of the innermost functorch transform. The C++ header that declares this
  // includes another that torch does not ship.
  int64_t (*current_level)();
};
inline Hooks hooks;

}  // namespace typedcopy::ops

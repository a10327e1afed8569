// The loads and stores of device kernels.
#pragma once

#include "scalar/format.h"

// A backend that emulates a device may define this, to fail where a real one would.
#ifndef TYPEDCOPY_CHECK_ACCESS
#define TYPEDCOPY_CHECK_ACCESS(address, bytes, alignment)
#endif

namespace typedcopy::device {

template <class T>
TYPEDCOPY_INLINE T read(const char* from) {
  TYPEDCOPY_CHECK_ACCESS(from, sizeof(T), alignof(T));
  return *reinterpret_cast<const T*>(from);
}

template <class T>
TYPEDCOPY_INLINE void write(char* to, const T& value) {
  TYPEDCOPY_CHECK_ACCESS(to, sizeof(T), alignof(T));
  *reinterpret_cast<T*>(to) = value;
}

}  // namespace typedcopy::device

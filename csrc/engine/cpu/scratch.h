// Working memory that is too large for the stack, since a thread may have as little as 64 KiB.
#pragma once

#include <memory>

namespace typedcopy::cpu {

// The calling thread's own T. It is made at the first call, and holds whatever the last user left.
// It is on the heap, since in a program that links this in, a thread_local T would take its size
// out of every thread's stack.
template <class T>
T& scratch() {
  thread_local std::unique_ptr<T> own;
  if (!own) [[unlikely]]
    own.reset(new T);
  return *own;
}

}  // namespace typedcopy::cpu

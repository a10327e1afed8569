// Makes a kernel fail on what a GPU does not forgive: an access that is misaligned, or that leaves
// its allocation. It must be included ahead of the engine's headers.
#pragma once

#include <stdexcept>
#include <string>

#include "stream.h"

#define TYPEDCOPY_CHECK_ACCESS(address, bytes, alignment) \
  accessible.check(address, bytes, alignment)

// What the running kernel may touch.
inline struct Accessible {
  const Allocations* all;
  // The allocations that it has touched so far, which spares most accesses the search.
  struct {
    const char *start, *end;
  } used[16] = {};
  size_t count = 0;

  [[gnu::noinline, gnu::optimize("O2")]] void check(const char* address, size_t bytes,
                                                    size_t alignment) {
    if (uintptr_t(address) & (alignment - 1)) fail("a misaligned access", bytes);
    for (size_t i = 0; i < count; ++i) {
      if (address >= used[i].start && address + bytes <= used[i].end) return;
    }
    auto found = all->upper_bound(address);
    if (found == all->begin()) fail("an access outside any allocation", bytes);
    const auto& [start, size] = *--found;
    if (address + bytes > start + size) fail("an access past the end of an allocation", bytes);
    if (count == std::size(used)) count = 0;
    used[count++] = {start, start + size};
  }

  [[noreturn]] static void fail(const char* what, size_t bytes) {
    throw std::runtime_error(what + (", of " + std::to_string(bytes)) + " bytes");
  }
} accessible;

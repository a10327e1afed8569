// Shared libraries of one kind: one for each backend, each loaded at its first use.
#pragma once

#include <c10/core/DeviceType.h>
#include <c10/util/FunctionRef.h>

#include <atomic>
#include <functional>
#include <string>

#include "torch/table/table.h"

namespace typedcopy {

// Gives the path of a backend's library, building it if need be, or "" if there is none. It is
// called again, with the problem, for a library that would not run. It may throw.
using Locator = std::function<std::string(const char* backend, const char* problem)>;

// The CPU's backend. Its library of declared code also describes that code for the other backends.
Backend host_backend();

// A library that has been loaded is never unloaded.
class Libraries {
 public:
  // The entry point is a function without arguments that returns a pointer.
  Libraries(Locator locate, const char* entry_point)
      : locate_(std::move(locate)), entry_point_(entry_point) {}

  // Returns what the entry point returns, or null if the library is missing or does not load.
  const void* find(Backend backend);

  // Tells the locator that a backend's library cannot be used.
  void report(Backend backend, const char* problem) const;

 private:
  const void* open(Backend backend) const;

  struct Slot {
    std::atomic<const void*> contents;
    std::atomic<bool> is_known;
  };

  const Locator locate_;
  const char* const entry_point_;
  Slot slots_[c10::COMPILE_TIME_MAX_DEVICE_TYPES];  // no two backends share a device type
};

}  // namespace typedcopy

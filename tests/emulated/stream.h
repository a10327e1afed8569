// All that the emulated device's two halves share: its "driver", behind a stream's native handle.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <typeinfo>

using Allocations = std::map<const char*, size_t>;  // the bytes that were asked for, by address

struct EmulatedStream {
  // The task runs only once something waits for it. It can then touch the memory of this stream's
  // device, and of `peer`; to all other code, device memory is a segmentation fault.
  virtual void enqueue(std::function<void()> task, int peer = -1) = 0;
  virtual void count_bus_bytes(int64_t bytes) = 0;
  virtual void note_launch(const std::type_info& kernel) = 0;
  virtual bool is_spoiled(const std::type_info& kernel) = 0;
  virtual Allocations allocations() = 0;  // those that live now, on a device or pinned
  virtual bool is_pinned(const void* host) = 0;
  virtual bool maps_pinned_memory() = 0;
  virtual bool is_capturing() = 0;

 protected:
  ~EmulatedStream() = default;
};

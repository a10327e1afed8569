// The emulated device's primitives: all that typedcopy asks of a backend.
#pragma once

// There are over a thousand kernels, and compiling them takes longer than the tests do.
#ifndef __clang__
#pragma GCC optimize("Og")
#endif

#include <cstring>

#include "access.h"
#include "device/kernels.h"
#include "device/primitives.h"

struct Backend {
  using Queue = typedcopy::device::Queue;

  static EmulatedStream& stream(Queue queue) { return *static_cast<EmulatedStream*>(queue.stream); }

  static void check() {}

  static void send(void* dst, int dst_device, const void* src, int64_t bytes, Queue queue) {
    stream(queue).count_bus_bytes(bytes);
    stream(queue).enqueue([=] { std::memcpy(dst, src, bytes); }, dst_device);
  }

  static void upload(void* dst, const void* src, int64_t bytes, Queue queue) {
    send(dst, queue.device, src, bytes, queue);
  }

  static void download(void* dst, const void* src, int64_t bytes, Queue queue) {
    send(dst, queue.device, src, bytes, queue);
  }

  static void* map(const void* pinned, Queue queue) {
    const bool visible = stream(queue).maps_pinned_memory() && stream(queue).is_pinned(pinned);
    return visible ? const_cast<void*>(pinned) : nullptr;
  }

  static bool is_capturing(Queue queue) { return stream(queue).is_capturing(); }

  // Blocks and threads run backwards, since a device promises no order.
  template <class Kernel>
  static void launch(const Kernel& kernel, Queue queue) {
    using typedcopy::device::kThreads;
    stream(queue).note_launch(typeid(Kernel));
    const bool is_spoiled = stream(queue).is_spoiled(typeid(Kernel));
    stream(queue).enqueue([kernel, is_spoiled, allocations = stream(queue).allocations()] {
      accessible = {&allocations};
      for (int64_t block = kernel.blocks() - 1; block >= 0; --block) {
        typename Kernel::Shared shared;
        std::memset(static_cast<void*>(&shared), 0xcd, sizeof shared);
        for (int i = kThreads - 1; i >= 0; --i) kernel.load({block, i}, shared);
        for (int i = kThreads - 1; i >= (is_spoiled ? 1 : 0); --i) kernel.store({block, i}, shared);
      }
    });
  }
};

// What a device library gives the transport. Neither side of this knows torch.
#pragma once

#include <span>

#include "engine/device/map/quantize_plan.h"

namespace typedcopy::device {

// Where work goes. The device is the current one already.
struct Queue {
  int device;
  void* stream;  // c10::Stream::native_handle()
};

// Adjacent elements on both sides, each aligned to its width. There are fewer than 2^31 bytes.
struct Run {
  char* dst;
  const char* src;
  int64_t length;
};

// Those that return nothing, but for `check`, enqueue their work and may return before it is done.
// Each throws a std::exception if it fails.
struct Primitives {
  // Throws if the library cannot run here.
  void (*check)();
  // Host memory is pinned, or else the caller waits for the stream before it goes on.
  void (*upload)(void* dst, const void* src, int64_t bytes, Queue queue);
  void (*download)(void* dst, const void* src, int64_t bytes, Queue queue);
  // From the queue's device to another.
  void (*send)(void* dst, int dst_device, const void* src, int64_t bytes, Queue queue);
  // The address at which kernels see pinned host memory, or null if they cannot.
  void* (*address_of)(const void* pinned, Queue queue);
  // Whether work is being recorded into a graph, to be replayed, and not run.
  bool (*is_capturing)(Queue queue);
  // Any conversion and any strides, between two sides that do not overlap.
  void (*copy)(const Transfer& transfer, Queue queue);
  // Copies that do not depend on one another, in few launches.
  void (*copy_runs)(std::span<const Run> runs, const Cast& cast, Queue queue);
  // A simplified map, with the function at that index of fused::Functions.
  void (*fused)(int function, const Map& map, Queue queue);
  // The same for a fused::Divide in src's order, which first finds each block's amax: see Scaling.
  // False if it has no kernel for that map, and has done nothing.
  bool (*quantize)(int function, const Map& map, const Scaling& scaling, Queue queue);
  void (*fold)(const FoldPlan& plan, Queue queue);
};

inline constexpr char kEntryPoint[] = "typedcopy_primitives";

}  // namespace typedcopy::device

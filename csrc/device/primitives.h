// The functions that a device library gives the transport and the engine. None knows torch.
#pragma once

#include <span>

#include "engine/device/map/quantize_plan.h"

namespace typedcopy::device {

// The device and stream that work goes to. The caller has already made that device current.
struct Queue {
  int device;
  void* stream;  // c10::Stream::native_handle()
};

// A run has adjacent elements on both sides, each aligned to its width, and fewer than 2^31 bytes.
struct Run {
  char* dst;
  const char* src;
  int64_t length;
};

// Apart from `check`, the functions that return nothing enqueue their work and may return before it
// is done. Each function throws a std::exception if it fails.
struct Primitives {
  // Throws if the library cannot run here.
  void (*check)();
  // The host memory must be pinned, or else the caller must wait for the stream before it goes on.
  void (*upload)(void* dst, const void* src, int64_t bytes, Queue queue);
  void (*download)(void* dst, const void* src, int64_t bytes, Queue queue);
  // Copies from the queue's device to another.
  void (*send)(void* dst, int dst_device, const void* src, int64_t bytes, Queue queue);
  // The address at which kernels see pinned host memory, or null if they cannot.
  void* (*address_of)(const void* pinned, Queue queue);
  // Whether work is being recorded into a graph, to be replayed, and not run.
  bool (*is_capturing)(Queue queue);
  // Copies with any cast and any strides, between two sides that do not overlap.
  void (*copy)(const Transfer& transfer, Queue queue);
  // Makes many copies that do not depend on one another, in few launches.
  void (*copy_runs)(std::span<const Run> runs, const Cast& cast, Queue queue);
  // Runs a simplified map, with the function at that index of fused::Functions.
  void (*fused)(int function, const Map& map, Queue queue);
  // Finds each block's amax (see Scaling), and then runs a fused::Divide over a map in src's order.
  // Returns false, having done nothing, if it has no kernel for that map.
  bool (*quantize)(int function, const Map& map, const Scaling& scaling, Queue queue);
  void (*fold)(const FoldPlan& plan, Queue queue);
};

inline constexpr char kEntryPoint[] = "typedcopy_primitives";

}  // namespace typedcopy::device

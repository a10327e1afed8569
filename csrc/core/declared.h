// What a library of declared kernels gives the binding. There is one library for each instruction
// set and each device backend, all from the same generated source. None knows torch.
#pragma once

#include <span>

#include "core/body.h"

namespace typedcopy {
namespace cpu {
struct Strip;
}
namespace device {
struct Queue;
}

namespace kernels {

// One expression or body, for one type. A library fills in what its backend uses.
struct Function {
  void (*map_strip)(const cpu::Strip&) = nullptr;
  void (*map_stored)(const cpu::Strip&) = nullptr;  // for operands that all have the declared type
  void (*launch_map)(const Map&, device::Queue) = nullptr;
  void (*measure)(Body&) = nullptr;  // sets `each` and, in a forward body, the outputs' sizes
  void (*run_body)(const Body&, int64_t first, int64_t last) = nullptr;
  void (*launch_body)(const Body&, int64_t points, device::Queue) = nullptr;
};

// One expression or body.
struct Code {
  const Function* by_type = nullptr;  // null for a gradient that is not declared
  uint32_t reads = 0;                 // bit i: it mentions tensor i, of the inputs and outputs
  int loops = 0;
};

struct Dimension {
  const char* name;  // dimensions of one name have one size; or null
  int64_t size;      // or -1
};

struct Argument {
  const char* name;
  std::span<const Dimension> shape = {};  // of a body kernel's tensor
  bool optional = false;
  double fallback = 0;
};

struct Kernel {
  const char* name;
  std::span<const Argument> inputs;
  std::span<const Argument> outputs;  // none for an element kernel
  std::span<const Argument> scalars;
  std::span<const char* const> dtypes;
  Code forward;
  std::span<const Code> backward;  // one for each input; or one body, or none
};

// Returns the kernels in the order of their declarations, and then null.
using EntryPoint = const Kernel* const* (*)();
inline constexpr char kEntryPoint[] = "typedcopy_kernels";

}  // namespace kernels
}  // namespace typedcopy

// What a library of declared kernels gives the binding. There is one library for each instruction
// set and each device backend, all from the same generated source. None knows torch.
#pragma once

#include <span>

#include "engine/declared/body.h"

namespace typedcopy {
namespace cpu {
struct Strip;
}
namespace device {
struct Queue;
}

namespace declared_kernels {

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
  std::span<const int> reads = {};    // the tensors that it mentions, among inputs and outputs
  int loops = 0;
  bool divides = false;        // whether an expression has a `/` or a `%`
  bool is_arithmetic = false;  // it calls no function and has no cast, so every device agrees
};

// One instruction of a formula for a size, in postfix order.
struct Instruction {
  enum Action { Size, Literal, Add, Subtract, Multiply, Divide, Remainder, Min, Max } action;
  int64_t value = 0;  // a Literal's value, or the dimension that Size reads
  int input = 0;      // the input that Size reads
};

struct Dimension {
  const char* name;  // null if unnamed; dimensions of one name have one size
  int64_t size;      // -1 unless it is fixed
  // An output's size has a formula if its C++ is plain arithmetic on sizes. Unlike the C++, the
  // formula also works on symbolic sizes.
  std::span<const Instruction> formula = {};
};

struct Argument {
  const char* name;
  std::span<const Dimension> shape = {};  // of a body kernel's tensor
  const char* dtype = nullptr;            // of an input that has a type of its own
  bool optional = false;
  double fallback = 0;
};

struct Description {
  const char* name;
  std::span<const Argument> inputs;
  std::span<const Argument> outputs;  // none for an element kernel
  std::span<const Argument> parameters;
  std::span<const char* const> dtypes;
  Code forward;
  std::span<const Code> backward;  // one for each input; or one body, or none
};

// The name of the function that returns the descriptions, in the order of their declarations.
inline constexpr char kEntryPoint[] = "typedcopy_kernels";

}  // namespace declared_kernels
}  // namespace typedcopy

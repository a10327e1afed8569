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

// The ways to run an element kernel's code, or a gradient's. A library has those of its backend.
struct Loops {
  void (*on_computed)(const cpu::Strip&) = nullptr;
  // Takes the operands that are declared as 16-bit floats as they are stored. Null if there are
  // none.
  void (*on_shorts)(const cpu::Strip&) = nullptr;
  void (*launch)(const Map&, device::Queue) = nullptr;
};

using BodyLoop = void (*)(const Body&, int64_t first, int64_t last, Journal* journals);

// One piece of a kernel's code, for one type.
struct Function {
  Loops nearest = {};
  Loops at_random = {};  // see AtRandom; only for `forward`, and only if it gives a real float
  void (*measure)(Body&) = nullptr;  // sets `each` and, in a forward body, the outputs' sizes
  BodyLoop run_body = nullptr;
  BodyLoop rehearse_body = nullptr;  // see Body::is_rehearsal
  void (*launch_body)(const Body&, int64_t points, device::Queue) = nullptr;
};

// Whether an element kernel's code divides integers, and so may throw.
enum class Divides { Never, IfGivenIntegers, Maybe };

// One piece of a kernel's code: its `forward`, or a gradient.
struct Code {
  const Function* by_type = nullptr;  // null for a gradient that is not declared
  std::span<const int> reads = {};    // the tensors that it takes, among inputs and outputs.
                                      // In an element kernel, an output stands for its gradient

  Divides divides = Divides::Never;
  bool is_arithmetic = false;  // it calls no function and has no cast, so every device agrees

  int loops = 0;
  std::span<const Access> accesses = {};  // for each of Body::tensors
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
  const char* dtype = nullptr;            // of an input or a scalar that has a type of its own
  bool is_updated = false;
  bool sets_a_size = false;  // it is a scalar that the size of an output depends on
  bool optional = false;
  double fallback = 0;
};

struct Description {
  const char* name;
  bool has_bodies;
  std::span<const Argument> inputs;
  std::span<const Argument> outputs;  // the new tensors; an expression gives one
  std::span<const Argument> scalars;
  std::span<const char* const> dtypes;
  Code forward;
  std::span<const Code> backward;  // one for each input; or one body, or none
};

// The name of the function that returns the descriptions, in the order of their declarations.
inline constexpr char kEntryPoint[] = "typedcopy_kernels";

}  // namespace declared_kernels
}  // namespace typedcopy

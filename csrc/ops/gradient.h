// One autograd node for all operations: each brings its gradient as a closure.
#pragma once

#include <c10/util/FunctionRef.h>

#include <functional>

#include "ops/arguments.h"

namespace typedcopy::ops {

// False for an undefined tensor, and where autograd is off.
bool needs_gradient(const Tensor& tensor);

struct Step {
  Tensors outputs;
  Tensors saved = {};  // for Pullback; some may be undefined
};

struct Gradients {
  const Tensors& saved;
  const Tensors& of_outputs;  // some may be undefined, but not all
  uint32_t wanted;            // by input

  bool wants(int input) const { return wanted >> input & 1; }
};

// Returns the gradient of each input. It must hold no tensor but through Step::saved.
using Pullback = std::function<Tensors(const Gradients&)>;

// The gradient of a real input is the real part of a complex one.
Tensor real_part(const Tensor& tensor);

// Runs `forward`, and records it if an input needs a gradient. Inputs may be undefined.
Tensors record(const Tensors& inputs, c10::function_ref<Step()> forward, Pullback pullback);

// For a gradient that has no gradient of its own: asking for one then raises, and is not 0.
Tensors record_last(const char* name, const Gradients& from, c10::function_ref<Tensors()> compute);

}  // namespace typedcopy::ops

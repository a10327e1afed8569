// A declared kernel, and what the calls of element kernels and of body kernels share.
#pragma once

#include "engine/declared/description.h"
#include "torch/dispatch/operator.h"
#include "torch/table/libraries.h"

namespace typedcopy::ops {

struct Kernel {
  Libraries& libraries;  // of its declaration file
  int index;             // in that file
  const Operator* forward = nullptr;
  const Operator* gradient = nullptr;  // null if it declares none

  // Caches `type_index`, which compares names. An entry is the index plus 1, or 0 if not known.
  mutable std::atomic<uint8_t> known_types[int(c10::ScalarType::NumOptions)] = {};

  // Returns the dtype's index among those that the kernel is declared for, or -1.
  int type_index(c10::ScalarType dtype) const;

  // Each backend's library has the description, but with only that backend's functions in it.
  // `describe` gives the host's, and `describe_for` that of the tensor's backend.
  const declared_kernels::Description& describe() const;
  const declared_kernels::Description& describe_for(const Tensor& any) const;
};

// A Definer registers the operators of a kernel's two generated schemas, which is never undone.
// `gradient` is empty if the kernel has none.
using Definer = const Kernel&(Libraries& libraries, int index, const std::string& space,
                              const std::string& forward, const std::string& gradient);
Definer define_element_kernel, define_body_kernel;

// Casts the numbers to the type `seen`, and writes them one after another at the start of `packed`.
void pack_numbers(Values given, const ScalarInfo& seen, Parameters& packed);

class KernelCall : public Call {
 public:
  KernelCall(const Kernel& kernel, Arguments arguments);

  // When the kernel runs for the dtype `declared`, an input has the dtype `stored`. The code sees
  // it as the type `seen`, which is its `computed` dtype: narrow floats are widened to float32.
  static c10::ScalarType stored(const declared_kernels::Argument& input, c10::ScalarType declared);
  static c10::ScalarType computed(c10::ScalarType stored);
  static const ScalarInfo& seen(const declared_kernels::Argument& input, c10::ScalarType declared);

 protected:
  // The constructor makes the inputs in place, since an Input cannot be assigned to.
  struct Inputs : c10::SmallVector<Input, 4> {
    Inputs(KernelCall& call, size_t count) {
      while (size() < count) emplace_back(call.next_input());
    }
  };

  Inputs next_inputs(size_t count) { return {*this, count}; }
  Values next_parameters();

  static void check_numeric(const Inputs& inputs);
  // Throws if a gradient would pass between float8 and another dtype: see check_scaled_gradient.
  static void check_float8_gradients(const Inputs& inputs, c10::ScalarType result);
  // Checks the tensors' dtypes, and returns the one shared by the inputs that declare none.
  c10::ScalarType check_dtypes(const Inputs& inputs) const;
  // These return that dtype without checks. The second serves `backward`, which may lack tensors.
  c10::ScalarType declared_dtype(const Inputs& inputs) const;
  c10::ScalarType declared_dtype(const Inputs& inputs, const Gradients& gradients) const;

  // Throws for a number that a cast to the dtype would silently change.
  static void check_number(const char* name, const c10::Scalar& value, c10::ScalarType stored);
  void check_parameters(Values given, c10::ScalarType declared) const;
  Parameters pack_parameters(Values given, c10::ScalarType declared) const;

  // Returns Kernel::type_index, but throws if the kernel is not declared for the dtype.
  int type_index(c10::ScalarType declared, const char* input) const;

  std::string primal() const override { return description.name; }

  const Kernel& kernel;
  const declared_kernels::Description& description;
};

template <class C>
Operator::Maker calls_of(const Kernel& kernel) {
  return [&kernel](Arguments arguments) { return std::make_unique<C>(kernel, arguments); };
}

}  // namespace typedcopy::ops

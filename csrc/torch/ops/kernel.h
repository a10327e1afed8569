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
// `gradient` is empty if the kernel has none. `has_out` is for one result and no updates.
using Definer = const Kernel&(Libraries& libraries, int index, const std::string& space,
                              const std::string& forward, const std::string& gradient,
                              bool has_out);
Definer define_element_kernel, define_body_kernel;

class KernelCall : public Call {
 public:
  KernelCall(const Kernel& kernel, Arguments arguments);

  // When the kernel runs for the dtype `declared`, an input or a scalar has the dtype `stored`. The
  // code sees it as the `computed` dtype: narrow floats are widened to float32.
  static c10::ScalarType stored(const declared_kernels::Argument& input, c10::ScalarType declared);
  static c10::ScalarType computed(c10::ScalarType stored);
  static const ScalarInfo& stored_scalar(const declared_kernels::Argument& input,
                                         c10::ScalarType declared);

 protected:
  // The constructor makes the inputs in place, since an Input cannot be assigned to.
  struct Inputs : c10::SmallVector<Input, 6> {
    Inputs(KernelCall& call, size_t count) {
      while (size() < count) emplace_back(call.next_input());
    }
  };

  Inputs next_inputs(size_t count) { return {*this, count}; }
  Inputs next_scalars() { return next_inputs(description.scalars.size()); }
  // Adds the two values that each input has in the schema of a gradient.
  static void pass_on(const Inputs& inputs, std::vector<IValue>& values);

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
  // Checks all that can be known of the scalars without reading a tensor.
  void check_scalars(const Inputs& scalars, c10::ScalarType declared) const;
  // Reads and checks those that are tensors. That waits for a device, if they are on one.
  Scalars read_scalars(const Runtime& runtime, const Inputs& scalars,
                       c10::ScalarType declared) const;
  Constant constant_for(size_t scalar, const c10::Scalar& value, c10::ScalarType declared) const;
  // Throws if one of them needs a gradient.
  static void save_scalars(const Inputs& scalars, Saved& saved);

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

// A kernel from a declaration file, and what the calls of both kinds of kernel share.
#pragma once

#include "engine/declared/description.h"
#include "torch/dispatch/operator.h"
#include "torch/table/libraries.h"

namespace typedcopy::ops {

struct Kernel {
  Libraries& libraries;  // of its file
  int index;             // in that file
  const Operator* forward = nullptr;
  const Operator* gradient = nullptr;  // null if it declares none

  // Spares `type_index` the comparing of names: for each dtype, 0 or one more than its answer.
  mutable std::atomic<uint8_t> known_types[int(c10::ScalarType::NumOptions)] = {};

  // Among the declared types, or -1.
  int type_index(c10::ScalarType dtype) const;

  // Every backend's library has the description, with only its own functions in it.
  const declared::Description& describe() const;
  const declared::Description& describe_for(const Tensor& any) const;
};

// Each registers the operators of the generated schemas, for good. That of the gradient may be
// empty.
using Definer = const Kernel&(Libraries& libraries, int index, const std::string& space,
                              const std::string& forward, const std::string& gradient);
Definer define_element_kernel, define_body_kernel;

// Writes the first bytes of `packed`, as the code sees them.
void pack_numbers(Values given, const ScalarInfo& seen, Parameters& packed);

class KernelCall : public Call {
 public:
  KernelCall(const Kernel& kernel, Arguments arguments);

  // How an input is stored, and what the code sees it as, if the kernel runs for `declared`.
  static c10::ScalarType stored(const declared::Argument& input, c10::ScalarType declared);
  static c10::ScalarType computed(c10::ScalarType stored);
  static const ScalarInfo& seen(const declared::Argument& input, c10::ScalarType declared);

 protected:
  // Made in place, since an Input cannot be assigned to.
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
  // The dtype that the inputs without a type of their own share. Checks all the tensors' dtypes.
  c10::ScalarType check_dtypes(const Inputs& inputs) const;
  // The same without the checks, and from what the gradients know of the inputs.
  c10::ScalarType declared_dtype(const Inputs& inputs) const;
  c10::ScalarType declared_dtype(const Inputs& inputs, const Gradients& gradients) const;

  // Throws for a number that a cast to the dtype would change without a word.
  static void check_number(const char* name, const c10::Scalar& value, c10::ScalarType stored);
  void check_parameters(Values given, c10::ScalarType declared) const;
  Parameters pack_parameters(Values given, c10::ScalarType declared) const;

  // Among the kernel's types. Throws unless the kernel is declared for the dtype.
  int type_index(c10::ScalarType declared, const char* input) const;

  std::string primal() const override { return description.name; }

  const Kernel& kernel;
  const declared::Description& description;
};

template <class C>
Operator::Maker calls_of(const Kernel& kernel) {
  return [&kernel](Arguments arguments) { return std::make_unique<C>(kernel, arguments); };
}

}  // namespace typedcopy::ops

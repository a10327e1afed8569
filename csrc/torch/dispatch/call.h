// One call of an operator. Each operator derives from Call, and has three parts:
//
//   meta      checks the arguments, and gives the shapes of the results. It touches no data.
//   run       hands arrays to the engine.
//   backward  calls other operators, so torch can trace it.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "engine/core/runtime.h"
#include "torch/dispatch/shape.h"

namespace typedcopy::ops {

using c10::IValue;
using Values = c10::ArrayRef<IValue>;
using Tensors = c10::SmallVector<Tensor, 2>;

inline bool is_tensor(const IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

// False for an undefined tensor, and where autograd is off.
bool needs_gradient(const Tensor& tensor);

[[noreturn]] void throw_no_gradient(std::string_view input, const std::string& reason);

// A tensor among the arguments. If the schema follows a `Tensor?` with a `Scalar?`, the two are one
// input that may be a number.
struct Input {
  const char* name;
  int index;
  const Tensor& tensor;  // undefined if it is left out; and in `backward`, unless it was saved
  std::optional<c10::Scalar> number;

  bool is_given() const { return tensor.defined() || number; }
  bool needs_gradient() const { return ops::needs_gradient(tensor); }

  // Whether torch would promote a float32 tensor of this rank to double when it meets this input.
  bool widens(int64_t rank) const { return is_double() && (tensor.dim() > 0 || rank == 0); }
  bool is_double() const { return tensor.defined() && tensor.scalar_type() == c10::kDouble; }

  void check_real() const;
  // A seed is a tensor that one of torch's operators drew, so our operators stay pure functions.
  void check_seed() const;
  uint64_t seed(const Runtime& runtime) const;

  Input with(const Tensor& other) const { return {name, index, other, number}; }

  Array array() const;
  // If the work runs on a device, a CPU tensor is read at once and becomes a number, as in torch.
  Term term(const Runtime& runtime) const;
};

// torch gives a gradient the dtype of its tensor, and float8 rounds most scaled gradients to 0. So
// an operator that scales calls these, which throw for a float8 input that needs a gradient and for
// a float8 result.
void check_scaled_gradient(const Input& input);
void check_scaled_gradient(c10::ScalarType result);

// Returns the only element of a tensor. A dtype that the declarations redefine is read their way.
c10::Scalar item_of(const Tensor& tensor);

// Returns the checked array of a result, or of any other tensor that the operator may write.
Array result_array(const Tensor& tensor);

Number number_of(const c10::Scalar& value);
// Returns the shortest digits that identify a value as a double, or as a float if not `as_double`.
std::string spelled(const c10::Scalar& value, bool as_double = true);

// What `backward` is given, and where it leaves the gradients.
struct Gradients {
  struct Source {
    SymSizes sizes;
    c10::ScalarType dtype;
    bool is_wanted;
    Tensor gradient = {};
  };

  std::vector<Tensor> of_results;  // some may be undefined, but not all
  Tensors results;                 // those that were saved
  c10::SmallVector<SymSizes, 1> result_sizes;
  c10::SmallVector<std::optional<Source>, 8> sources;  // for each argument that was a tensor

  bool has(const Input& input) const { return sources[input.index].has_value(); }
  bool wants(const Input& input) const { return has(input) && (*this)[input].is_wanted; }
  const Source& operator[](const Input& input) const { return *sources[input.index]; }
  void set(const Input& input, Tensor gradient) {
    sources[input.index]->gradient = std::move(gradient);
  }
};

// The inputs and results that have to be saved for `backward`.
struct Saved {
  c10::SmallVector<int, 8> inputs;  // by Input::index
  c10::SmallVector<int, 2> results;
};

// How vmap runs an operator.
enum class Batching {
  OneByOne,
  Broadcast,  // in one call, since it works element by element on inputs that broadcast
  Leading,    // in one call, since it accepts an extra leading dimension on all its tensors
};

// The arguments of a call, and the schema that they fit.
struct Arguments {
  const c10::FunctionSchema& schema;
  Values values;
};

class Call {
 public:
  explicit Call(Arguments arguments) : arguments_(arguments) {}
  virtual ~Call() = default;

  virtual Shapes meta() const = 0;
  // Each result either shares no memory with the inputs, or is an input, element for element. An
  // updated tensor shares none with any other.
  virtual void run(const Runtime& runtime, const Tensors& results) const = 0;

  // Whether `run` may throw when it has written a part of a result.
  virtual bool may_fail_midway() const { return false; }

  // This is called if an input needs a gradient. It throws if the operator has none for that input.
  virtual Saved save() const { return {}; }
  // The default throws, which suits an operator that is itself the gradient of another.
  virtual void backward(Gradients& gradients) const;

  virtual Batching batching() const { return Batching::OneByOne; }

 protected:
  // A derived class initialises a member with each argument, in the order of the schema.
  Input next_input();
  const IValue& next() { return arguments_.values[position_++]; }
  Values next_several(int count) {
    const Values several = arguments_.values.slice(position_, count);
    position_ += count;
    return several;
  }
  template <class T>
  std::optional<T> next_optional() {
    return next().toOptional<T>();
  }
  std::optional<at::DimVector> next_optional_sizes();

  // Reads a `str` argument, and returns the index of its value among the choices.
  int next_choice(std::initializer_list<std::string_view> choices);
  // Reads a `str?` argument. The choices must be in the order of the enum.
  template <class Enum>
  std::optional<Enum> next_optional_choice(std::initializer_list<std::string_view> choices) {
    if (!arguments_.values[position_].isNone()) return Enum(next_choice(choices));
    next();
    return {};
  }

  // Names the operator whose gradient this one is, for the error about a second derivative.
  virtual std::string primal() const;

 private:
  const Arguments arguments_;
  int position_ = 0;
};

// Whether the argument at `index` is a `Scalar?` that forms one Input with the `Tensor?` before it.
bool is_number_of_input(const c10::FunctionSchema& schema, size_t index);

}  // namespace typedcopy::ops

// One call of an operator. Each operator derives from Call, and is cut in three:
//
//   meta      checks the arguments, and gives the shapes of the results. It touches no data.
//   run       hands arrays to the engine.
//   backward  calls other operators, so torch can trace it.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "engine/runtime.h"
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

  // Whether torch would promote float32 values of this rank to double beside it.
  bool widens(int64_t rank) const { return is_double() && (tensor.dim() > 0 || rank == 0); }
  bool is_double() const { return tensor.defined() && tensor.scalar_type() == c10::kDouble; }

  void check_real() const;
  // A seed is a tensor, drawn by one of torch's operators, so that ours are pure functions.
  void check_seed() const;
  uint64_t seed(const Runtime& runtime) const;

  Input with(const Tensor& other) const { return {name, index, other, number}; }

  Array array() const;
  // As torch does, this reads a CPU tensor at once if the work is for a device.
  Term term(const Runtime& runtime) const;
};

// torch gives a gradient the dtype of its tensor, and float8 rounds most scaled ones to 0. So these
// throw, in an operator that scales, for a float8 input that needs a gradient and for such a
// result.
void check_scaled_gradient(const Input& input);
void check_scaled_gradient(c10::ScalarType result);

// The one element of a tensor, as the declarations read it.
c10::Scalar item_of(const Tensor& tensor);

// Of a result, or of any other tensor that is ours to write.
Array result_array(const Tensor& tensor);

Number number_of(const c10::Scalar& value);
// The shortest digits that name a value, as a double or else as a float.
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

// What `backward` reads.
struct Saved {
  c10::SmallVector<int, 8> inputs;  // by Input::index
  c10::SmallVector<int, 2> results;
};

// How vmap runs an operator.
enum class Batching {
  OneByOne,
  Broadcast,  // once: it works element by element on inputs that broadcast
  Leading,    // once: it takes one more leading dimension in all its tensors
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
  // The results share no memory with the inputs, or are an input element for element.
  virtual void run(const Runtime& runtime, const Tensors& results) const = 0;

  // Whether `run` may throw when it has written a part of a result.
  virtual bool may_fail_midway() const { return false; }

  // Called if an input needs a gradient. Throws if there is none for it.
  virtual Saved save() const { return {}; }
  // The default is for operators that are themselves the gradient of another.
  virtual void backward(Gradients& gradients) const;

  virtual Batching batching() const { return Batching::OneByOne; }

 protected:
  // A derived class initialises a member with each argument, in the order of the schema.
  Input next_input();
  const IValue& next() { return arguments_.values[position_++]; }
  Values next_several(int count) {
    return arguments_.values.slice(std::exchange(position_, position_ + count), count);
  }
  template <class T>
  std::optional<T> next_optional() {
    return next().toOptional<T>();
  }
  std::optional<at::DimVector> next_optional_sizes();

  // For a `str` argument: the index of its value among the choices.
  int next_choice(std::initializer_list<std::string_view> choices);
  // For a `str?`, whose choices are in the order of the enum.
  template <class Enum>
  std::optional<Enum> next_optional_choice(std::initializer_list<std::string_view> choices) {
    if (!arguments_.values[position_].isNone()) return Enum(next_choice(choices));
    next();
    return {};
  }

  // What the operator is the gradient of.
  virtual std::string primal() const;

 private:
  const Arguments arguments_;
  int position_ = 0;
};

// Whether the argument at that index is the number of the Input before it.
bool is_number_of_input(const c10::FunctionSchema& schema, size_t index);

}  // namespace typedcopy::ops

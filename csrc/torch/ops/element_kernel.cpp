// A kernel that is declared by expressions, and its gradient.
#include "engine/execute.h"
#include "engine/mapping.h"
#include "torch/ops/gradients.h"
#include "torch/ops/kernel.h"

namespace typedcopy::ops {
namespace {

// Both schemas start with the inputs and the parameters.
struct Expression : KernelCall {
  using KernelCall::KernelCall;

  const Inputs inputs = next_inputs(description.inputs.size());
  const Values parameters = next_parameters();

  // The code takes only the inputs that it reads. A gradient takes `grad` after them.
  void evaluate(const Runtime& runtime, const kernels::Code& code, c10::ScalarType declared,
                const Tensor& result, const Input* grad = nullptr) const {
    const Array dst = result_array(result);
    if (dst.is_empty()) return;
    const ScalarInfo& wide = seen({}, declared);
    Mapping map(runtime, dst, wide);
    for (const int i : code.reads) {
      const kernels::Argument& input = description.inputs[i];
      map.add(inputs[i].term(runtime), seen(input, declared), input.fallback);
    }
    if (grad) map.add(grad->array(), wide);
    map.parameters = pack_parameters(parameters, declared);
    run_expression(runtime, code.by_type[type_index(declared, "an input")],
                   numeric_scalar(declared, "the dtype"), map);
    map.finish();
  }

  Broadcast broadcast(Broadcast shape = {}) const {
    for (const Input& input : inputs) {
      if (input.tensor.defined()) shape.add(input.tensor, input.name);
    }
    return shape;
  }

  Batching batching() const override { return Batching::Broadcast; }
};

struct ElementForward : Expression {
  using Expression::Expression;

  const std::optional<c10::ScalarType> dtype = next_optional<c10::ScalarType>();

  Shapes meta() const override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      TORCH_CHECK_TYPE(inputs[i].is_given() || description.inputs[i].optional, inputs[i].name,
                       " must be a Tensor, not NoneType; only an optional input can be left out");
    }
    const c10::ScalarType declared = check_dtypes(inputs);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const kernels::Argument& input = description.inputs[i];
      if (inputs[i].tensor.defined()) continue;
      check_number(input.name, inputs[i].number.value_or(input.fallback), stored(input, declared));
    }
    check_parameters(parameters, declared);
    numeric_scalar(dtype.value_or(declared), "dtype");
    const Broadcast shape = broadcast();
    return {Shape::like(shape.model(), shape.sizes(), dtype.value_or(declared))};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const c10::ScalarType declared = declared_dtype(inputs);
    if (c10::isComplexType(declared)) warn_if_real(results[0].scalar_type());
    evaluate(runtime, kernel.describe_for(results[0]).forward, declared, results[0]);
  }

  Saved save() const override {
    Saved saved;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].needs_gradient()) continue;
      const kernels::Code& code = description.backward[i];
      if (!code.by_type)
        throw_no_gradient(inputs[i].name,
                          c10::str(description.name, " declares no backward for it"));
      for (const int read : code.reads) saved.inputs.push_back(inputs[read].index);
    }
    return saved;
  }

  // The gradient of an input that was broadcast stays wide until it has been summed.
  void backward(Gradients& gradients) const override {
    const Tensor& grad = gradients.of_results[0];
    const c10::ScalarType declared = declared_dtype(inputs, gradients);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!gradients.wants(inputs[i])) continue;
      const Gradients::Source& source = gradients[inputs[i]];
      const bool is_summed = !are_same(grad.sym_sizes(), source.sizes);
      std::vector<IValue> values;
      values.reserve(kernel.gradient->schema().arguments().size());
      for (const Input& input : inputs) {
        values.insert(values.end(),
                      {input.tensor.defined() ? input.tensor : IValue(), input.number});
      }
      values.insert(values.end(), parameters.begin(), parameters.end());
      values.insert(values.end(),
                    {grad, int64_t(i), declared, is_summed ? computed(declared) : source.dtype});
      gradients.set(inputs[i], sum_to((*kernel.gradient)(std::move(values))[0], source));
    }
  }
};

// Of one input, at the shape of the result.
struct ElementGradient : Expression {
  using Expression::Expression;

  const Input grad = next_input();
  const size_t input = next().toInt();
  const c10::ScalarType declared = next().toScalarType(), dtype = next().toScalarType();

  Shapes meta() const override {
    TORCH_CHECK(input < inputs.size() && description.backward[input].by_type, description.name,
                " declares no backward for its input ", input);
    numeric_scalar(dtype, "dtype");
    check_numeric(inputs);
    numeric_scalar(grad.tensor, grad.name);
    Broadcast shape;
    shape.add(grad.tensor, grad.name);
    shape = broadcast(std::move(shape));
    return {Shape::like(shape.model(), shape.sizes(), dtype)};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    evaluate(runtime, kernel.describe_for(results[0]).backward[input], declared, results[0], &grad);
  }
};

}  // namespace

const Kernel& define_element_kernel(Libraries& libraries, int index, const std::string& space,
                                    const std::string& forward, const std::string& gradient) {
  Kernel& kernel = *new Kernel{libraries, index};
  kernel.forward =
      &Operator::define(space, forward, calls_of<ElementForward>(kernel), /*has_out=*/true);
  if (!gradient.empty())
    kernel.gradient = &Operator::define(space, gradient, calls_of<ElementGradient>(kernel));
  return kernel;
}

}  // namespace typedcopy::ops

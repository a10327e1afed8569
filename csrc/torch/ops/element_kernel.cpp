// A kernel that is declared by expressions, and its gradient.
#include <ATen/EmptyTensor.h>

#include "engine/cpu/map/short_map.h"
#include "engine/map/execute.h"
#include "engine/map/mapping.h"
#include "torch/ops/gradients.h"
#include "torch/ops/kernel.h"
#include "torch/table/audit.h"

namespace typedcopy::ops {
namespace {

// The schemas of the kernel and of its gradient both start with the inputs and the parameters.
struct Expression : KernelCall {
  using KernelCall::KernelCall;

  const Inputs inputs = next_inputs(description.inputs.size());
  const Values parameters = next_parameters();

  // The code takes only the inputs that it reads. A gradient takes `grad` after them.
  void evaluate(const Runtime& runtime, const declared_kernels::Code& code,
                c10::ScalarType declared, const Tensor& result, const Input* grad = nullptr) const {
    const Array dst = result_array(result);
    if (dst.is_empty()) return;
    const ScalarInfo& wide = seen({}, declared);
    Mapping map(runtime, dst, wide);
    for (const int i : code.reads) {
      const declared_kernels::Argument& input = description.inputs[i];
      map.add(inputs[i].term(runtime), seen(input, declared), input.fallback);
    }
    if (grad) map.add(grad->array(), wide);
    pack_numbers(parameters, wide, map.parameters);
    run_expression(runtime, code.by_type[type_index(declared, "an input")],
                   numeric_scalar(declared, "the dtype"), map);
    map.finish();
  }

  // Returns the shape to which the inputs broadcast, together with any tensors already in `shape`.
  Shape broadcast(Broadcast&& shape, c10::ScalarType dtype) const {
    for (const Input& input : inputs) {
      if (input.tensor.defined()) shape.add(input.tensor, input.name);
    }
    return Shape::like(shape.model(), shape.sizes(), dtype);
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
      const declared_kernels::Argument& input = description.inputs[i];
      if (inputs[i].tensor.defined()) continue;
      check_number(input.name, inputs[i].number.value_or(input.fallback), stored(input, declared));
    }
    check_parameters(parameters, declared);
    numeric_scalar(dtype.value_or(declared), "dtype");
    return {broadcast({}, dtype.value_or(declared))};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const c10::ScalarType declared = declared_dtype(inputs);
    if (c10::isComplexType(declared)) warn_if_real(results[0].scalar_type());
    evaluate(runtime, kernel.describe_for(results[0]).forward, declared, results[0]);
  }

  bool may_fail_midway() const override {
    if (!description.forward.divides) return false;
    const c10::ScalarType declared = declared_dtype(inputs);
    return std::ranges::any_of(description.inputs, [&](const declared_kernels::Argument& input) {
      return c10::isIntegralType(stored(input, declared), /*includeBool=*/true);
    });
  }

  Saved save() const override {
    check_float8_gradients(inputs, dtype.value_or(check_dtypes(inputs)));
    Saved saved;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].needs_gradient()) continue;
      const declared_kernels::Code& code = description.backward[i];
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

// Computes the gradient of one input. It has the shape of the result, and the caller sums it.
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
    return {broadcast(std::move(shape), dtype)};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    evaluate(runtime, kernel.describe_for(results[0]).backward[input], declared, results[0], &grad);
  }
};

bool is_real_number(const IValue& value) { return value.isDouble() || value.isInt(); }

// Finds the compiled loop that reads and writes a real float type as it is stored, or gives null.
cpu::StripKernel find_for_stored(const Kernel& kernel, const ScalarInfo& stored,
                                 c10::ScalarType dtype) {
  const int type = kernel.type_index(dtype);
  if (type < 0 || stored.kind != Kind::Float) return nullptr;
  const declared_kernels::Function& function = kernel.describe().forward.by_type[type];
  if (!is_narrow_float(stored)) return function.map_strip;
  const bool is_trusted =
      !differs_from_torch(dtype, c10::kFloat) && !differs_from_torch(c10::kFloat, dtype);
  return is_trusted ? function.map_stored : nullptr;
}

// Most small calls have CPU tensors of one dtype and one layout, without gaps. Such a call needs no
// checks, and is one run of the kernel's loop. This makes a tiny `add` 1.3 times as fast (Zen 3).
// Each input takes two of the values, and `dtype` is the last.
Tensor run_if_alike(const Kernel& kernel, Values values) {
  if (!is_tensor(values[0]) || !values.back().isNone()) return {};
  const Tensor& first = values[0].toTensor();
  const c10::ScalarType dtype = first.scalar_type();
  const ScalarInfo* const stored = scalars_by_dtype[int(dtype)];
  const int64_t count = first.numel();
  if (!stored || count == 0 || count > kSerialElements || !is_dense(first) ||
      !first.is_non_overlapping_and_dense()) {
    return {};
  }

  const declared_kernels::Description& description = kernel.describe();
  char* inputs[kMaxOperands];
  for (size_t i = 0; i < description.inputs.size(); ++i) {
    if (!is_tensor(values[2 * i]) || description.inputs[i].dtype) return {};
    const Tensor& input = values[2 * i].toTensor();
    if (!input.is_cpu() || !is_dense(input) || input.scalar_type() != dtype ||
        input.sizes() != first.sizes() || input.strides() != first.strides() ||
        !is_plainly_stored(*input.unsafeGetTensorImpl(), stored->width)) {
      return {};
    }
    inputs[i] = static_cast<char*>(const_cast<void*>(input.const_data_ptr()));
    if (!is_aligned(inputs[i], *stored)) return {};
  }
  const Values given = values.slice(2 * description.inputs.size(), description.parameters.size());
  const cpu::StripKernel code = find_for_stored(kernel, *stored, dtype);
  if (!code || !std::ranges::all_of(given, is_real_number)) return {};

  Parameters parameters;
  pack_numbers(given, KernelCall::seen({}, dtype), parameters);
  Tensor result = at::detail::empty_strided_cpu(first.sizes(), first.strides(), dtype);
  char* operands[kMaxOperands];
  size_t used = 0;
  operands[used++] = static_cast<char*>(result.mutable_data_ptr());
  for (const int i : description.forward.reads) operands[used++] = inputs[i];
  cpu::run_on_runs(code, {operands, used}, stored->width, count, parameters,
                   cast_rules_of(*stored));
  return result;
}

}  // namespace

const Kernel& define_element_kernel(Libraries& libraries, int index, const std::string& space,
                                    const std::string& forward, const std::string& gradient) {
  Kernel& kernel = *new Kernel{libraries, index};
  kernel.forward =
      &Operator::define(space, forward, calls_of<ElementForward>(kernel), /*has_out=*/true,
                        [&kernel](Values values) { return run_if_alike(kernel, values); });
  if (!gradient.empty())
    kernel.gradient = &Operator::define(space, gradient, calls_of<ElementGradient>(kernel));
  return kernel;
}

}  // namespace typedcopy::ops

// An element kernel, and its gradient.
#include <ATen/EmptyTensor.h>

#include "engine/cpu/map/short_map.h"
#include "engine/declared/element_run.h"
#include "torch/ops/gradients.h"
#include "torch/ops/kernel.h"
#include "torch/table/audit.h"

namespace typedcopy::ops {
namespace {

using declared_kernels::Argument, declared_kernels::Code, declared_kernels::Divides;

// The schemas of the kernel and of its gradient both start with the inputs and the scalars.
struct ElementCall : KernelCall {
  using KernelCall::KernelCall;

  const Inputs inputs = next_inputs(description.inputs.size());
  const Inputs scalars = next_scalars();

  void read_input(const Runtime& runtime, ElementRun& run, int i, c10::ScalarType declared) const {
    const Argument& input = description.inputs[i];
    run.read(inputs[i].term(runtime), stored_scalar(input, declared), input.fallback);
  }

  static void add_tensors(const Inputs& some, Broadcast& shape) {
    for (const Input& input : some) {
      if (input.tensor.defined()) shape.add(input.tensor, input.name);
    }
  }

  // A scalar has one value for a whole call.
  Batching batching() const override {
    const auto is_number = [](const Input& scalar) { return scalar.number.has_value(); };
    return std::ranges::all_of(scalars, is_number) ? Batching::Broadcast : Batching::OneByOne;
  }
};

struct ElementForward : ElementCall {
  using ElementCall::ElementCall;

  const std::optional<c10::ScalarType> dtype =
      description.outputs.empty() ? std::nullopt : next_optional<c10::ScalarType>();
  const bool is_stochastic = next_choice({"nearest", "stochastic"});
  const Input seed = next_input();

  // Throws unless the output is a real float that is computed as one, or needs no rounding.
  static void check_rounds_at_random(const char* name, c10::ScalarType stored,
                                     c10::ScalarType declared) {
    TORCH_CHECK_VALUE(
        stored == computed(declared) || (is_real_float(stored) && is_real_float(declared)),
        "rounding='stochastic' is for real floats, but ", name, " goes from ",
        dtype_name(computed(declared)), " to ", dtype_name(stored));
  }

  void check_input(size_t i, const Broadcast& shape, c10::ScalarType declared) const {
    const Argument& input = description.inputs[i];
    const Input& given = inputs[i];
    if (!given.tensor.defined())
      check_number(input.name, given.number.value_or(input.fallback), stored(input, declared));
    if (!input.is_updated) return;
    TORCH_CHECK(std::ranges::equal(given.tensor.sym_sizes(), shape.sizes(), can_be_equal),
                input.name, " is updated, but has the shape ", given.tensor.sym_sizes(),
                ", and the inputs broadcast to ", shape.sizes());
    if (is_stochastic)
      check_rounds_at_random(input.name, stored(input, declared), stored(input, declared));
  }

  Shapes meta() const override {
    for (size_t i = 0; i < inputs.size(); ++i) {
      TORCH_CHECK_TYPE(inputs[i].is_given() || description.inputs[i].optional, inputs[i].name,
                       " must be a Tensor, not NoneType; only an optional input can be left out");
    }
    const c10::ScalarType declared = check_dtypes(inputs), result = dtype.value_or(declared);
    Broadcast shape;
    add_tensors(inputs, shape);
    for (size_t i = 0; i < inputs.size(); ++i) check_input(i, shape, declared);
    check_scalars(scalars, declared);
    if (is_stochastic) seed.check_seed();
    numeric_scalar(result, "dtype");
    Shapes shapes;
    for (const Argument& output : description.outputs) {
      if (is_stochastic) check_rounds_at_random(output.name, result, declared);
      shapes.push_back(Shape::like(shape.model(), shape.sizes(), result));
    }
    return shapes;
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const c10::ScalarType declared = declared_dtype(inputs);
    if (dtype && c10::isComplexType(declared)) warn_if_real(*dtype);
    const Scalars values = read_scalars(runtime, scalars, declared);
    const auto updated = std::ranges::find_if(description.inputs, &Argument::is_updated);
    const bool updates = updated != description.inputs.end();
    const Tensor& first =
        updates ? inputs[updated - description.inputs.begin()].tensor : results[0];
    const Array dst = result_array(first);
    if (dst.is_empty()) return;

    ElementRun run(runtime, dst.sizes, updates && may_fail_midway());
    for (size_t i = 0; updates && i < inputs.size(); ++i) {
      const Argument& input = description.inputs[i];
      if (input.is_updated) run.write(inputs[i].array(), stored_scalar(input, declared));
    }
    for (const Tensor& result : results)
      run.write(result.is_same(first) ? dst : result_array(result), stored_scalar({}, declared));
    const Code& code = kernel.describe_for(first).forward;
    for (const int i : code.reads) read_input(runtime, run, i, declared);
    run.run(code.by_type[type_index(declared, "an input")], values,
            is_stochastic ? std::optional(seed.seed(runtime)) : std::nullopt);
  }

  bool may_fail_midway() const override {
    if (description.forward.divides != Divides::IfGivenIntegers)
      return description.forward.divides == Divides::Maybe;
    const c10::ScalarType declared = declared_dtype(inputs);
    const auto is_whole = [&](const Argument& argument) {
      return is_integer_or_bool(stored(argument, declared));
    };
    return std::ranges::any_of(description.inputs, is_whole) ||
           std::ranges::any_of(description.scalars, is_whole);
  }

  Saved save() const override {
    const c10::ScalarType result = dtype.value_or(check_dtypes(inputs));
    check_float8_gradients(inputs, result);
    Saved saved;
    save_scalars(scalars, saved);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].needs_gradient()) continue;
      const Code& code = description.backward[i];
      if (!code.by_type)
        throw_no_gradient(inputs[i].name,
                          c10::str(description.name, " declares no backward for it"));
      // `record` would find this too, but only after the updates.
      if (!c10::isFloatingType(result) && !c10::isComplexType(result))
        throw_no_gradient(inputs[i].name, "a result of " + dtype_name(result) + " has no gradient");
      for (const size_t read : code.reads) {
        if (read < inputs.size()) saved.inputs.push_back(inputs[read].index);
      }
    }
    return saved;
  }

  // The gradient of an input that was broadcast stays wide until it has been summed.
  void backward(Gradients& gradients) const override {
    const Tensor& any = *std::ranges::find_if(gradients.of_results, &Tensor::defined);
    const c10::ScalarType declared = declared_dtype(inputs, gradients);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!gradients.wants(inputs[i])) continue;
      const Gradients::Source& source = gradients[inputs[i]];
      const bool is_summed = !are_same(any.sym_sizes(), source.sizes);
      std::vector<IValue> values;
      values.reserve(kernel.gradient->schema().arguments().size());
      pass_on(inputs, values);
      pass_on(scalars, values);
      for (const Tensor& grad : gradients.of_results)
        values.push_back(grad.defined() ? grad : IValue());
      values.insert(values.end(),
                    {int64_t(i), declared, is_summed ? computed(declared) : source.dtype});
      gradients.set(inputs[i], sum_to((*kernel.gradient)(std::move(values))[0], source));
    }
  }

  // The noise depends on an element's position in its sample.
  Batching batching() const override {
    return is_stochastic ? Batching::OneByOne : ElementCall::batching();
  }
};

// Computes the gradient of one input. It has the shape of the results, and the caller sums it.
struct ElementGradient : ElementCall {
  using ElementCall::ElementCall;

  const Inputs grads = next_inputs(description.outputs.size());  // one that is left out is 0
  const size_t input = next().toInt();
  const c10::ScalarType declared = next().toScalarType(), dtype = next().toScalarType();

  Shapes meta() const override {
    TORCH_CHECK(input < inputs.size() && description.backward[input].by_type, description.name,
                " declares no backward for its input ", input);
    TORCH_CHECK(std::ranges::any_of(grads, &Input::is_given), "no result has a gradient");
    numeric_scalar(dtype, "dtype");
    check_numeric(inputs);
    check_numeric(grads);
    check_scalars(scalars, declared);
    Broadcast shape;
    add_tensors(grads, shape);
    add_tensors(inputs, shape);
    return {Shape::like(shape.model(), shape.sizes(), dtype)};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const Array dst = result_array(results[0]);
    if (dst.is_empty()) return;
    const ScalarInfo& type = stored_scalar({}, declared);
    const Code& code = kernel.describe_for(results[0]).backward[input];
    ElementRun run(runtime, dst.sizes);
    run.write(dst, type);
    for (const size_t i : code.reads) {
      if (i < inputs.size()) {
        read_input(runtime, run, i, declared);
      } else {
        run.read(grads[i - inputs.size()].term(runtime), type);
      }
    }
    run.run(code.by_type[type_index(declared, "an input")],
            read_scalars(runtime, scalars, declared));
  }
};

bool is_real_number(const IValue& value) { return value.isDouble() || value.isInt(); }

// Finds the compiled loop that reads and writes a real float type as it is stored, or gives null.
cpu::StripKernel find_for_stored(const Kernel& kernel, const ScalarInfo& stored,
                                 c10::ScalarType dtype) {
  const int type = kernel.type_index(dtype);
  if (type < 0 || stored.kind != Kind::Float) return nullptr;
  const declared_kernels::Loops& loops = kernel.describe().forward.by_type[type].nearest;
  if (!is_narrow_float(stored)) return loops.on_computed;
  const bool is_trusted =
      !differs_from_torch(dtype, c10::kFloat) && !differs_from_torch(c10::kFloat, dtype);
  return is_trusted ? loops.on_shorts : nullptr;
}

// Most small calls have CPU tensors of one dtype and one layout, without gaps. Such a call needs no
// checks, and is one run of the kernel's loop. This makes a tiny `add` 1.3 times as fast (Zen 3).
// Each input and each scalar takes two of the values. `dtype`, `rounding` and the seed follow.
Tensor run_if_alike(const Kernel& kernel, Values values) {
  const IValue &wanted = values.end()[-3], &rounding = values.end()[-2];
  if (!is_tensor(values[0]) || !wanted.isNone() || rounding.toStringView() != "nearest") return {};
  const Tensor& first = values[0].toTensor();
  const c10::ScalarType dtype = first.scalar_type();
  const ScalarInfo* const stored = scalars_by_dtype[int(dtype)];
  const int64_t count = first.numel();
  if (!stored || count == 0 || count > kSerialElements || !is_dense(first) ||
      !first.is_non_overlapping_and_dense()) {
    return {};
  }

  const declared_kernels::Description& description = kernel.describe();
  char* inputs[kMaxInputs];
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
  const cpu::StripKernel code = find_for_stored(kernel, *stored, dtype);
  if (!code) return {};

  Parameters parameters;
  const ScalarInfo& seen = *scalars_by_dtype[int(KernelCall::computed(dtype))];
  for (size_t i = 0; i < description.scalars.size(); ++i) {
    const IValue& number = values[2 * (description.inputs.size() + i) + 1];
    if (!is_real_number(number) || description.scalars[i].dtype) return {};
    parameters.set(constant_of(number_of(number.toScalar()), seen), i);
  }
  Tensor result = at::detail::empty_strided_cpu(first.sizes(), first.strides(), dtype);
  char* operands[kMaxOperands];
  size_t used = 0;
  operands[used++] = static_cast<char*>(result.mutable_data_ptr());
  for (const int i : description.forward.reads) operands[used++] = inputs[i];
  cpu::run_on_runs(code, {operands, used}, stored->width, count, parameters);
  return result;
}

}  // namespace

const Kernel& define_element_kernel(Libraries& libraries, int index, const std::string& space,
                                    const std::string& forward, const std::string& gradient,
                                    bool has_out) {
  Kernel& kernel = *new Kernel{libraries, index};
  Operator::ShortPath short_path;
  if (has_out) short_path = [&kernel](Values values) { return run_if_alike(kernel, values); };
  kernel.forward = &Operator::define(space, forward, calls_of<ElementForward>(kernel), has_out,
                                     std::move(short_path));
  if (!gradient.empty())
    kernel.gradient = &Operator::define(space, gradient, calls_of<ElementGradient>(kernel));
  return kernel;
}

}  // namespace typedcopy::ops

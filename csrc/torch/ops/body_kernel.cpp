// A kernel that is declared by bodies, and its gradient.
#include "engine/declared/body_run.h"
#include "torch/core/geometry.h"
#include "torch/ops/kernel.h"

namespace typedcopy::ops {
namespace {

using declared_kernels::Instruction;

void run_checked(BodyRun& run, const declared_kernels::Code& code, int type, const char* kernel) {
  try {
    run.run(code.by_type[type]);
  } catch (const std::out_of_range& error) {
    C10_THROW_ERROR(IndexError, c10::str("in ", kernel, ", ", error.what()));
  }
}

struct BodyForward : KernelCall {
  using KernelCall::KernelCall;

  const Inputs inputs = next_inputs(description.inputs.size());
  const Inputs scalars = next_scalars();

  void check_shapes() const {
    struct Named {
      std::string_view name;
      c10::SymInt size;
      const char* input;
    };
    c10::SmallVector<Named, 8> seen;
    for (size_t k = 0; k < inputs.size(); ++k) {
      const char* const input = inputs[k].name;
      const auto shape = description.inputs[k].shape;
      const auto sizes = inputs[k].tensor.sym_sizes();
      TORCH_CHECK(sizes.size() == shape.size(), input, " has rank ", sizes.size(), ", but ",
                  description.name, " declares rank ", shape.size());
      for (size_t i = 0; i < shape.size(); ++i) {
        TORCH_CHECK(shape[i].size < 0 || can_be_equal(sizes[i], shape[i].size), input,
                    " has the shape ", sizes, ", but dimension ", i, " is declared with size ",
                    shape[i].size);
        if (!shape[i].name) continue;
        seen.push_back({shape[i].name, sizes[i], input});
        const Named& first = *std::ranges::find(seen, seen.back().name, &Named::name);
        TORCH_CHECK(can_be_equal(first.size, sizes[i]), input, " has the shape ", sizes,
                    ", but dimension ", i, " is ", first.name, ", which is ", first.size, " in ",
                    first.input);
      }
    }
  }

  // Evaluates the formula for a size on SymInts. Returns nothing if there is no formula, or if a
  // division has a negative operand: C++ rounds that towards 0, and symbolic sizes do not.
  std::optional<c10::SymInt> follow(std::span<const Instruction> formula) const {
    SymSizes stack;
    for (const Instruction& instruction : formula) {
      if (instruction.action == Instruction::Size || instruction.action == Instruction::Literal) {
        stack.push_back(instruction.action == Instruction::Size
                            ? inputs[instruction.input].tensor.sym_size(instruction.value)
                            : instruction.value);
        continue;
      }
      const c10::SymInt b = stack.pop_back_val();
      c10::SymInt& a = stack.back();
      if (instruction.action == Instruction::Divide ||
          instruction.action == Instruction::Remainder) {
        TORCH_CHECK(b != 0, "a size of an output of ", description.name, " divides by 0");
        if (a < 0 || b < 0) return {};
      }
      a = instruction.action == Instruction::Add         ? a + b
          : instruction.action == Instruction::Subtract  ? a - b
          : instruction.action == Instruction::Multiply  ? a * b
          : instruction.action == Instruction::Divide    ? a / b
          : instruction.action == Instruction::Remainder ? a % b
          : instruction.action == Instruction::Min       ? a.min(b)
                                                         : a.max(b);
    }
    return stack.empty() ? std::nullopt : std::optional(stack[0]);
  }

  // Has the compiled C++ work out the outputs' sizes. This pins each symbolic size to its value.
  std::unique_ptr<Body> measure(c10::ScalarType declared) const {
    auto body = std::make_unique<Body>();
    // No size depends on a scalar that is a tensor, but the extent of a loop may divide by one.
    for (size_t i = 0; i < scalars.size(); ++i)
      body->scalars.set(constant_for(i, scalars[i].number.value_or(1), declared), i);
    for (size_t k = 0; k < inputs.size(); ++k) {
      for (int64_t i = 0; i < inputs[k].tensor.dim(); ++i) {
        body->tensors[k].size[i] = inputs[k].tensor.sym_size(i).guard_int(__FILE__, __LINE__);
      }
    }
    description.forward.by_type[type_index(declared, "an input")].measure(*body);
    return body;
  }

  Shapes meta() const override {
    const c10::ScalarType declared = check_dtypes(inputs);
    check_scalars(scalars, declared);
    check_shapes();
    Shapes shapes;
    std::unique_ptr<Body> measured;
    for (const declared_kernels::Argument& output : description.outputs) {
      SymSizes sizes;
      for (const declared_kernels::Dimension& dimension : output.shape) {
        const auto size = follow(dimension.formula);
        if (!size && !measured) measured = measure(declared);
        sizes.push_back(size ? *size
                             : measured->tensors[inputs.size() + shapes.size()].size[sizes.size()]);
      }
      const auto is_negative = [](const c10::SymInt& size) {
        return TORCH_GUARD_OR_FALSE(size.sym_lt(0));
      };
      TORCH_CHECK(std::ranges::none_of(sizes, is_negative), "with ", inputs[0].name,
                  " of the shape ", inputs[0].tensor.sym_sizes(), ", the output ", output.name,
                  " would have the shape ", c10::SymIntArrayRef(sizes));
      shapes.push_back(Shape::contiguous(sizes, declared));
    }
    return shapes;
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const c10::ScalarType declared = declared_dtype(inputs);
    const declared_kernels::Code& code = kernel.describe_for(inputs[0].tensor).forward;
    BodyRun run(runtime, code, read_scalars(runtime, scalars, declared));
    int index = 0;
    for (const Input& input : inputs) {
      const declared_kernels::Argument& argument = description.inputs[index];
      if (argument.is_updated) {
        run.update(index++, input.array(), stored_scalar(argument, declared));
      } else {
        run.read(index++, input.array(), stored_scalar(argument, declared));
      }
    }
    for (const Tensor& result : results)
      run.write(index++, result_array(result), stored_scalar({}, declared));
    run_checked(run, code, type_index(declared, "an input"), description.name);
  }

  Saved save() const override {
    Saved saved;
    save_scalars(scalars, saved);
    if (description.backward.empty()) {
      throw_no_gradient(std::ranges::find_if(inputs, &Input::needs_gradient)->name,
                        c10::str(description.name, " declares no backward for it"));
    }
    check_float8_gradients(inputs, check_dtypes(inputs));
    for (const size_t read : description.backward[0].reads) {
      if (read < inputs.size()) {
        saved.inputs.push_back(inputs[read].index);
      } else {
        saved.results.push_back(read - inputs.size());
      }
    }
    return saved;
  }

  void backward(Gradients& gradients) const override {
    std::vector<IValue> values;
    const auto add = [&](const Tensor& tensor) {
      values.push_back(tensor.defined() ? tensor : IValue());
    };
    for (const Input& input : inputs) add(input.tensor);
    for (const Tensor& result : gradients.results) add(result);
    for (const Tensor& grad : gradients.of_results) add(grad);
    for (const Input& input : inputs)
      values.emplace_back(c10::SymIntArrayRef(gradients[input].sizes));
    for (const SymSizes& sizes : gradients.result_sizes)
      values.emplace_back(c10::SymIntArrayRef(sizes));
    pass_on(scalars, values);
    values.emplace_back(declared_dtype(inputs, gradients));
    const Tensors by_input = (*kernel.gradient)(std::move(values));
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (gradients.wants(inputs[i])) gradients.set(inputs[i], by_input[i]);
    }
  }
};

// Computes the gradients of all inputs at once. It is given the sizes of every tensor, but only
// those tensors that the code mentions.
struct BodyGradient : KernelCall {
  using KernelCall::KernelCall;

  const size_t count = description.inputs.size() + description.outputs.size();
  const Inputs tensors = next_inputs(count);
  const Inputs grads = next_inputs(description.outputs.size());
  const Values sizes = next_several(count);
  const Inputs scalars = next_scalars();
  const c10::ScalarType declared = next().toScalarType();

  const declared_kernels::Argument& argument(size_t i) const {
    return i < description.inputs.size() ? description.inputs[i]
                                         : description.outputs[i - description.inputs.size()];
  }

  Shapes meta() const override {
    check_numeric(tensors);
    check_numeric(grads);
    check_scalars(scalars, declared);
    for (const int read : description.backward[0].reads) {
      TORCH_CHECK(tensors[read].is_given(), "the gradient of ", description.name, " reads ",
                  tensors[read].name);
    }
    Shapes shapes;
    for (size_t i = 0; i < count; ++i) {
      const std::vector<c10::SymInt> own = sizes[i].toSymIntVector();
      const auto fits = [&](const Input& input) {
        return !input.is_given() || std::ranges::equal(input.tensor.sym_sizes(), own, can_be_equal);
      };
      const bool is_input = i < description.inputs.size();
      TORCH_CHECK(own.size() == argument(i).shape.size() && fits(tensors[i]) &&
                      (is_input || fits(grads[i - description.inputs.size()])),
                  argument(i).name, " or its gradient does not have the shape ",
                  c10::SymIntArrayRef(own));
      if (is_input) shapes.push_back(Shape::contiguous(own, stored(argument(i), declared)));
    }
    return shapes;
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const declared_kernels::Code& code = kernel.describe_for(results[0]).backward[0];
    BodyRun run(runtime, code, read_scalars(runtime, scalars, declared));
    for (size_t i = 0; i < count; ++i) {
      const ScalarInfo& type = stored_scalar(argument(i), declared);
      const at::DimVector own = sizes[i].toDimVector();
      if (tensors[i].is_given()) {
        run.read(i, tensors[i].array(), type);
      } else {
        run.read_sizes(i, own);
      }
      if (i < results.size()) {
        run.write(count + i, result_array(results[i]), type);
      } else if (const Input& grad = grads[i - results.size()]; grad.is_given()) {
        run.read(count + i, grad.array(), type);
      } else {
        run.read_zeros(count + i, own, type);
      }
    }
    run_checked(run, code, type_index(declared, "an input"), description.name);
  }
};

}  // namespace

const Kernel& define_body_kernel(Libraries& libraries, int index, const std::string& space,
                                 const std::string& forward, const std::string& gradient,
                                 bool has_out) {
  Kernel& kernel = *new Kernel{libraries, index};
  kernel.forward = &Operator::define(space, forward, calls_of<BodyForward>(kernel), has_out);
  if (!gradient.empty())
    kernel.gradient = &Operator::define(space, gradient, calls_of<BodyGradient>(kernel));
  return kernel;
}

}  // namespace typedcopy::ops

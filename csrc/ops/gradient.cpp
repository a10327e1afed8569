#include "ops/gradient.h"

#include <ATen/ops/real.h>
#include <torch/csrc/autograd/custom_function.h>

namespace typedcopy::ops {
namespace {

using torch::autograd::AutogradContext;

struct Recording {
  Pullback pullback;
  c10::SmallVector<int, 8> positions;  // of the defined inputs, which are the node's
};

struct Held final : torch::CustomClassHolder {
  Recording recording;
};

}  // namespace

struct Computed : torch::autograd::Function<Computed> {
  static Tensors forward(AutogradContext* context, at::TensorList,
                         const c10::function_ref<Step()>* run, c10::intrusive_ptr<Held>* held) {
    Step step = (*run)();
    context->set_materialize_grads(false);
    context->save_for_backward(std::move(step.saved));
    context->saved_data["recording"] = c10::IValue::make_capsule(std::move(*held));
    return std::move(step.outputs);
  }

  static Tensors backward(AutogradContext* context, Tensors grads) {
    const auto capsule = context->saved_data["recording"].toCapsule();
    const auto& [pullback, positions] = static_cast<Held&>(*capsule).recording;
    Tensors result(positions.size() + 2);
    Arguments checked;
    for (Tensor& grad : grads) {
      // torch's own formulas give such gradients: that of sgn, and that of a sparse embedding.
      if (grad.defined() && grad._is_zerotensor()) grad.reset();
      if (grad.defined() && grad.is_sparse()) grad = grad.to_dense();
      if (grad.defined()) checked.add(grad, "the gradient");
    }
    if (checked.tensors().empty()) return result;
    uint32_t wanted = 0;
    for (size_t i = 0; i < positions.size(); ++i)
      wanted |= context->needs_input_grad(i) << positions[i];
    const Tensors by_input = pullback({context->get_saved_variables(), grads, wanted});
    for (size_t i = 0; i < positions.size(); ++i) result[i] = by_input[positions[i]];
    return result;
  }
};

bool needs_gradient(const Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

Tensor real_part(const Tensor& tensor) {
  return tensor.defined() && tensor.is_complex() ? at::real(tensor) : tensor;
}

Tensors record(const Tensors& inputs, c10::function_ref<Step()> forward, Pullback pullback) {
  if (std::ranges::none_of(inputs, needs_gradient)) return forward().outputs;
  auto held = c10::make_intrusive<Held>();
  held->recording.pullback = std::move(pullback);
  Tensors defined;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    defined.push_back(inputs[i]);
    held->recording.positions.push_back(i);
  }
  return Computed::apply(at::TensorList(defined), &forward, &held);
}

Tensors record_last(const char* name, const Gradients& from, c10::function_ref<Tensors()> compute) {
  Tensors inputs = from.saved;
  inputs.insert(inputs.end(), from.of_outputs.begin(), from.of_outputs.end());
  return record(
      inputs, [&] { return Step{compute()}; },
      [name](const Gradients&) -> Tensors {
        TORCH_CHECK_NOT_IMPLEMENTED(false, name, " has no second derivative");
      });
}

}  // namespace typedcopy::ops

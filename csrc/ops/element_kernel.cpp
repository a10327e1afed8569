#include "ops/element_kernel.h"

#include "binding/copy.h"
#include "ops/executor.h"
#include "ops/gradient.h"
#include "ops/reduce.h"

namespace typedcopy::ops {
namespace {

// Only the inputs that the code reads need be given. A gradient takes `grad` after them.
void evaluate(const KernelCall& call, const kernels::Code& code, const Tensor& dst,
              const Tensors& inputs, const Tensor& grad = {}) {
  Mapping map(dst.sizes(), dst, call.computed);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!(code.reads >> i & 1)) continue;
    inputs[i].defined() ? map.add(inputs[i], call.computed)
                        : map.add(call.kernel->inputs[i].fallback, call.computed);
  }
  if (grad.defined()) map.add(grad, call.computed);
  map.parameters = call.scalars;
  Executor(dst).map(call.function(code), numeric_scalar(call.stored, "the dtype"), map);
  map.finish();
}

// The gradient of an input that was broadcast stays wide until it has been summed.
Tensor input_gradient(const KernelCall& call, int input, const Sizes& sizes,
                      const Gradients& from) {
  const Tensor& grad = from.of_outputs[0];
  const auto compute = [&] {
    const bool is_summed = grad.sizes() != at::IntArrayRef(sizes);
    const Tensor whole = allocate(grad.sizes(), is_summed ? call.computed : call.stored, grad);
    if (whole.numel() > 0) evaluate(call, call.kernel->backward[input], whole, from.saved, grad);
    return Tensors{sum_to(whole, sizes, call.stored)};
  };
  return record_last(call.kernel->name, from, compute)[0];
}

}  // namespace

Tensor call_element_kernel(KernelLibrary& library, std::string_view name, const Tensors& inputs,
                           c10::ArrayRef<c10::Scalar> scalars, std::optional<c10::ScalarType> dtype,
                           const Tensor& out) {
  Arguments arguments;
  const KernelCall call = check_call(library, name, inputs, scalars, arguments);
  const c10::ScalarType result = arguments.check_result(dtype, out, call.stored);
  if (c10::isComplexType(call.computed)) warn_if_real(result);
  const auto forward = [&] {
    return produce(arguments, result, out,
                   [&](const Tensor& dst) { evaluate(call, call.kernel->forward, dst, inputs); });
  };
  if (std::ranges::none_of(inputs, needs_gradient)) return forward();

  uint32_t reads = 0;
  std::vector<Sizes> sizes(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!needs_gradient(inputs[i])) continue;
    reads |= call.kernel->backward[i].reads;
    sizes[i] = Sizes(inputs[i].sizes());
  }
  Tensors saved(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (reads >> i & 1) saved[i] = inputs[i];
  }
  const auto pullback = [call, sizes](const Gradients& from) {
    Tensors gradients(sizes.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (from.wants(i)) gradients[i] = input_gradient(call, i, sizes[i], from);
    }
    return gradients;
  };
  return record(inputs, [&] { return Step{{forward()}, saved}; }, pullback)[0];
}

}  // namespace typedcopy::ops

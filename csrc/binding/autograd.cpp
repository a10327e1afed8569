#include "binding/autograd.h"

#include <ATen/ops/real.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/custom_function.h>

#include "binding/copy.h"

namespace typedcopy {

using torch::autograd::AutogradContext, torch::autograd::variable_list;

struct Copied : torch::autograd::Function<Copied> {
  static Tensor forward(AutogradContext* context, const Tensor& dst, const Tensor& src,
                        bool non_blocking) {
    copy_values(dst, src, non_blocking);
    context->mark_dirty({dst});
    context->set_materialize_grads(false);
    context->saved_data["dtype"] = src.scalar_type();
    context->saved_data["device"] = src.device();
    return dst;
  }

  // The engine sums the gradient of a src that was broadcast.
  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    variable_list result(3);
    Tensor grad = grads[0];
    if (!grad.defined()) return result;
    if (context->needs_input_grad(0)) result[0] = at::zeros_like(grad);
    if (context->needs_input_grad(1)) {
      const c10::ScalarType dtype = context->saved_data["dtype"].toScalarType();
      if (grad.is_complex() && !c10::isComplexType(dtype)) grad = at::real(grad);
      const Target target{
          c10::TensorOptions(dtype).device(context->saved_data["device"].toDevice())};
      result[1] = to_anywhere(grad, target);
    }
    return result;
  }
};

void check_gradient(const Tensor& dst) {
  torch::autograd::check_inplace(dst, /*requires_grad=*/true);
}

void copy_with_gradient(const Tensor& dst, const Tensor& src, bool non_blocking) {
  check_gradient(dst);
  Copied::apply(dst, src, non_blocking);
}

}  // namespace typedcopy

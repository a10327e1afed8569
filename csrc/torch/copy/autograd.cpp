#include "torch/copy/autograd.h"

#include <ATen/ops/real.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/autograd/custom_function.h>

#include "torch/copy/delegation.h"

namespace typedcopy {
namespace {

using torch::autograd::AutogradContext, torch::autograd::variable_list;

void remember_source(AutogradContext* context, const Tensor& src) {
  context->set_materialize_grads(false);
  context->saved_data["dtype"] = src.scalar_type();
  context->saved_data["device"] = src.device();
}

// If src was broadcast, torch's autograd engine sums this gradient to the shape of src.
Tensor source_gradient(AutogradContext* context, const Tensor& grad) {
  if (!grad.defined()) return grad;
  const c10::ScalarType dtype = context->saved_data["dtype"].toScalarType();
  const auto options = c10::TensorOptions(dtype).device(context->saved_data["device"].toDevice());
  return to_anywhere(grad.is_complex() && !c10::isComplexType(dtype) ? at::real(grad) : grad,
                     {options});
}

}  // namespace

struct Copied : torch::autograd::Function<Copied> {
  static Tensor forward(AutogradContext* context, const Tensor& dst, const Tensor& src,
                        bool non_blocking, AutogradContext** made) {
    copy_values(dst, src, non_blocking);
    context->mark_dirty({dst});
    remember_source(context, src);
    *made = context;
    return dst;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    variable_list result(4);
    if (grads[0].defined() && context->needs_input_grad(0)) result[0] = at::zeros_like(grads[0]);
    if (context->needs_input_grad(1)) result[1] = source_gradient(context, grads[0]);
    return result;
  }
};

// The new tensor is passed by pointer, so that autograd does not take it for an input of the node.
struct CopiedToFresh : torch::autograd::Function<CopiedToFresh> {
  static Tensor forward(AutogradContext* context, const Tensor& src, const Tensor* fresh,
                        bool non_blocking) {
    copy_values(*fresh, src, non_blocking);
    remember_source(context, src);
    return *fresh;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    return {source_gradient(context, grads[0]), {}, {}};
  }
};

void check_gradient(const Tensor& dst) {
  torch::autograd::check_inplace(dst, /*requires_grad=*/true);
}

void copy_with_gradient(const Tensor& dst, const Tensor& src, bool non_blocking) {
  check_gradient(dst);
  AutogradContext* context = nullptr;
  Copied::apply(dst, src, non_blocking, &context);
  context->mark_dirty({});  // the mark has done its work, and compiled autograd refuses one
}

Tensor fill_with_gradient(const Tensor& fresh, const Tensor& src, bool non_blocking) {
  return CopiedToFresh::apply(src, &fresh, non_blocking);
}

}  // namespace typedcopy

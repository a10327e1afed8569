#include "ops/kernel_operators.h"

#include <torch/library.h>

#include "ops/element_kernel.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"

namespace typedcopy::ops {
namespace {

KernelLibrary* shipped_kernels;

Tensor element_operator(std::string_view name, at::TensorList given,
                        c10::ArrayRef<c10::Scalar> scalars) {
  const kernels::Kernel& kernel = shipped_kernels->describe(name);
  TORCH_CHECK(kernel.outputs.empty(), name, " is not an element kernel");
  Tensors inputs = given.vec();
  inputs.resize(std::max(inputs.size(), kernel.inputs.size()));  // optional ones come last
  return call_element_kernel(*shipped_kernels, name, inputs, scalars);
}

}  // namespace

void register_kernel_operators(KernelLibrary& shipped) {
  if (std::exchange(shipped_kernels, &shipped)) return;
  auto* m =
      new torch::Library(torch::Library::FRAGMENT, "typedcopy", std::nullopt, __FILE__, __LINE__);
  m->def("_element(str name, Tensor[] inputs, Scalar[] scalars) -> Tensor", element_operator);
  m->def("_transpose(Tensor x, int[] perm, bool conjugate) -> Tensor", transpose);
  m->def("_stride(Tensor x, int[] steps) -> Tensor", stride);
  m->def("_inflate(Tensor x, int[] steps) -> Tensor", inflate);
  m->def("_reduce(Tensor x, int? block_size, int? coarsening) -> Tensor", reduce);
}

}  // namespace typedcopy::ops

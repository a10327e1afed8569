#include "torch/ops/functors.h"

#include <torch/library.h>

namespace typedcopy::ops {

void define_functor_operators(std::map<std::string, const Operator*, std::less<>> element_kernels) {
  static bool are_defined = false;
  if (std::exchange(are_defined, true)) return;
  auto& m =
      *new torch::Library(torch::Library::FRAGMENT, "typedcopy", std::nullopt, __FILE__, __LINE__);
  m.def("_element(str name, Tensor[] inputs, Scalar[] scalars) -> Tensor",
        [element_kernels](std::string_view name, at::TensorList inputs,
                          c10::ArrayRef<c10::Scalar> scalars) {
          const auto found = element_kernels.find(name);
          TORCH_CHECK(found != element_kernels.end(), "no kernel is named ", name);
          const Operator& op = *found->second;
          // Each input has a slot for a number after it. The scalars and `dtype` come last.
          std::vector<IValue> values(op.schema().arguments().size());
          TORCH_CHECK_TYPE(2 * inputs.size() + scalars.size() < values.size(), name,
                           " has too many arguments");
          for (size_t i = 0; i < inputs.size(); ++i) values[2 * i] = inputs[i];
          std::ranges::copy(scalars, values.end() - 1 - scalars.size());
          return op(std::move(values))[0];
        });
  m.def("_transpose(Tensor x, int[] perm, bool conjugate) -> Tensor",
        [](const Tensor& x, at::IntArrayRef perm, bool conjugate) {
          return Builtin::named("transpose")({x, perm, conjugate})[0];
        });
  m.def("_stride(Tensor x, int[] steps) -> Tensor", [](const Tensor& x, at::IntArrayRef steps) {
    return Builtin::named("stride")({x, steps})[0];
  });
  m.def("_inflate(Tensor x, int[] steps) -> Tensor", [](const Tensor& x, at::IntArrayRef steps) {
    return Builtin::named("inflate")({x, steps})[0];
  });
  m.def("_reduce(Tensor x, int? block_size, int? coarsening) -> Tensor",
        [](const Tensor& x, std::optional<int64_t> block_size, std::optional<int64_t> coarsening) {
          return Builtin::named("reduce")({x, block_size, coarsening})[0];
        });
}

}  // namespace typedcopy::ops

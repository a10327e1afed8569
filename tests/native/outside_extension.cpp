// Somebody else's extension, which knows typedcopy only by its header.
#include <torch/library.h>
#include <typedcopy/typedcopy.h>

TORCH_LIBRARY(outside, m) {
  m.def("fill(Tensor(a!) dst, Tensor src) -> ()",
        [](const at::Tensor& dst, const at::Tensor& src) { typedcopy::copy_(dst, src); });
  m.def("halve", [](const at::Tensor& src, bool in_options, bool as_argument) {
    const auto format = [](bool given) {
      return given ? std::optional(at::MemoryFormat::Contiguous) : std::nullopt;
    };
    const auto options = at::TensorOptions(at::kHalf).memory_format(format(in_options));
    return typedcopy::to(src, options, false, false, format(as_argument));
  });
}

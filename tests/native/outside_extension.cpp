// Somebody else's extension, which knows typedcopy only by its headers.
#include <torch/library.h>
#include <typedcopy/kernels.h>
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
  m.def("compute", [](const at::Tensor& x) {
    using namespace typedcopy::functor;
    using T = c10::complex<float>;
    return std::vector{Add<T, at::kCPU>()(x, x, 2, {0, 1}),
                       Mul<T, at::kCPU>()(x, x),
                       Mul<T, at::kCPU>()(x, 3),
                       Div<T, at::kCPU>()(x, x[0]),
                       Fma<T, at::kCPU>()(x, x, x),
                       Transpose<T, at::kCPU>()(x, {1, 0}, true),
                       Stride<T, at::kCPU>()(x, {2, 1}),
                       Inflate<T, at::kCPU>()(x, {1, 1}),
                       Reduce<T, at::kCPU>()(x, 64)};
  });
  m.def("on_cuda",
        [](const at::Tensor& x) { return typedcopy::functor::Mul<at::Half, at::kCUDA>()(x, 2); });
}

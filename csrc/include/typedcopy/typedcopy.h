// typedcopy for C++. The calls go through torch's dispatcher.
//
// In a Python extension, add typedcopy.get_include() to the include path, and link nothing. The
// process must have run `import torch, typedcopy`, with the binding built. In a program without
// Python, link the target that CMake's typedcopy_add_table makes.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

namespace typedcopy {
namespace detail {

void start();  // defined in the library that typedcopy_add_table makes

inline c10::OperatorHandle find_schema(const char* name) {
#ifdef TYPEDCOPY_STANDALONE
  start();
  const char* const advice = "without Python there are only copy_ and to";
#else
  const char* const advice = "run `typedcopy build` once, and import typedcopy after torch";
#endif
  const auto found = c10::Dispatcher::singleton().findSchema({name, ""});
  TORCH_CHECK(found, name, " is not registered: ", advice);
  return *found;
}

template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(const char* name) {
  return find_schema(name).typed<Signature>();
}

}  // namespace detail

// Works as dst.copy_(src, non_blocking) does, and returns dst.
inline const at::Tensor& copy_(const at::Tensor& dst, const at::Tensor& src,
                               bool non_blocking = false) {
  static const auto op =
      detail::find_operator<void(const at::Tensor&, const at::Tensor&, bool)>("typedcopy::_copy");
  op.call(dst, src, non_blocking);
  return dst;
}

// Works as src.to(options, ...) does. Options that are not set are taken from src.
inline at::Tensor to(const at::Tensor& src, at::TensorOptions options, bool non_blocking = false,
                     bool copy = false,
                     std::optional<at::MemoryFormat> memory_format = std::nullopt) {
  using std::optional;
  static const auto op = detail::find_operator<at::Tensor(
      const at::Tensor&, optional<at::ScalarType>, optional<at::Layout>, optional<at::Device>,
      optional<bool>, bool, bool, optional<at::MemoryFormat>)>("typedcopy::to");
  TORCH_CHECK(!(options.has_memory_format() && memory_format),
              "the memory format is given both in the options and as an argument; drop one");
  TORCH_CHECK(!options.requires_grad(),
              "the options cannot ask for requires_grad; call requires_grad_() on the result");
  return op.call(src, c10::optTypeMetaToScalarType(options.dtype_opt()), options.layout_opt(),
                 options.device_opt(), options.pinned_memory_opt(), non_blocking, copy,
                 memory_format ? memory_format : options.memory_format_opt());
}

}  // namespace typedcopy

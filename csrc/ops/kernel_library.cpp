#include "ops/kernel_library.h"

#include <dlfcn.h>

#include <cmath>

#include "binding/registry.h"
#include "ops/gradient.h"
#include "ops/mapping.h"

namespace typedcopy::ops {
namespace {

int find_type(const kernels::Kernel& kernel, const Tensor& first) {
  const std::string_view dtype = kTable.scalars[type_of(first).scalar].dtype;
  const auto found = std::find(kernel.dtypes.begin(), kernel.dtypes.end(), dtype);
  TORCH_CHECK(found != kernel.dtypes.end(), kernel.inputs[0].name, " has the dtype ",
              dtype_name(first.scalar_type()), ", but ", kernel.name, " is declared for ",
              c10::Join(", ", kernel.dtypes));
  return found - kernel.dtypes.begin();
}

// Of an integer or a bool. A cast would change the number without a word.
bool holds_exactly(const Scalar& scalar, const c10::Scalar& value) {
  const int bits = scalar.kind == Kind::Bool ? 1 : 8 * scalar.width - scalar.range.is_signed;
  if (value.type() == c10::kUInt64) return bits == 64;
  if (value.type() == c10::kLong && bits >= 63)
    return scalar.range.is_signed || value.toLong() >= 0;
  const double x = value.toDouble(), end = std::ldexp(1, bits);
  return x == std::trunc(x) && x < end && x >= (scalar.range.is_signed ? -end : 0);
}

Constant checked_constant(const KernelCall& call, const char* name, const c10::Scalar& value) {
  const Scalar& scalar = numeric_scalar(call.computed, "the dtype that this computes in");
  const bool is_held =
      scalar.kind == Kind::Complex ||
      (!value.isComplex() && (scalar.kind == Kind::Float || holds_exactly(scalar, value)));
  TORCH_CHECK_VALUE(is_held, name, " is ", spelled(value), ", which ", dtype_name(call.stored),
                    " cannot hold");
  return constant_operand(value, call.computed).constant;
}

}  // namespace

// No lock, as in find_primitives.
const kernels::Kernel& KernelLibrary::find(std::string_view name, Backend backend) {
  auto& loaded = loaded_[int(backend)];
  if (!loaded) {
    void* const library =
        dlopen(locate_(kTable.backends[int(backend)].name).c_str(), RTLD_NOW | RTLD_LOCAL);
    TORCH_CHECK(library, dlerror());
    loaded = reinterpret_cast<kernels::EntryPoint>(dlsym(library, kernels::kEntryPoint))();
  }
  for (const kernels::Kernel* const* kernel = loaded; *kernel; ++kernel) {
    if ((*kernel)->name == name) return **kernel;
  }
  TORCH_CHECK(false, "no kernel is named ", name);
}

const kernels::Kernel& KernelLibrary::describe(std::string_view name) {
  const auto is_host = [](const BackendInfo& backend) {
    return backend.device == std::string_view("cpu");
  };
  return find(name,
              Backend(std::ranges::find_if(kTable.backends, is_host) - kTable.backends.begin()));
}

KernelCall check_call(KernelLibrary& library, std::string_view name, const Tensors& inputs,
                      c10::ArrayRef<c10::Scalar> scalars, Arguments& arguments) {
  const kernels::Kernel& kernel = library.describe(name);
  TORCH_CHECK_TYPE(inputs.size() == kernel.inputs.size() && scalars.size() == kernel.scalars.size(),
                   name, " takes ", kernel.inputs.size(), " tensors and ", kernel.scalars.size(),
                   " numbers");
  int type = 0;
  const bool has_bodies = !kernel.outputs.empty();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const char* const input = kernel.inputs[i].name;
    if (!inputs[i].defined() && kernel.inputs[i].optional) continue;
    arguments.add(inputs[i], input, {.broadcasts = !has_bodies});
    if (i == 0) type = find_type(kernel, inputs[0]);
    TORCH_CHECK(inputs[i].scalar_type() == inputs[0].scalar_type(), input, " has the dtype ",
                dtype_name(inputs[i].scalar_type()), ", but ", kernel.inputs[0].name, " has ",
                dtype_name(inputs[0].scalar_type()));
    const bool has_gradient =
        has_bodies ? !kernel.backward.empty() : kernel.backward[i].by_type != nullptr;
    TORCH_CHECK(has_gradient || !needs_gradient(inputs[i]), input, " requires grad, but ", name,
                " declares no backward for it; declare one, or detach() it");
  }

  const c10::ScalarType stored = inputs[0].scalar_type();
  KernelCall call{
      &library.find(name, type_of(inputs[0]).backend), type, stored, computed_dtype(stored), {}};
  const size_t width = c10::elementSize(call.computed);
  for (size_t i = 0; i < scalars.size(); ++i) {
    const Constant constant = checked_constant(call, kernel.scalars[i].name, scalars[i]);
    std::memcpy(call.scalars.bytes + i * width, constant.bytes, width);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined())
      checked_constant(call, kernel.inputs[i].name, kernel.inputs[i].fallback);
  }
  return call;
}

}  // namespace typedcopy::ops

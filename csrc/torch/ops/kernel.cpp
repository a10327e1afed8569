#include "torch/ops/kernel.h"

#include <bit>
#include <cmath>

#include "engine/map/mapping.h"
#include "engine/self_check/self_check.h"
#include "scalar/range.h"
#include "torch/core/devices.h"
#include "torch/table/registry.h"

namespace typedcopy::ops {
namespace {

const declared_kernels::Description& describe_in(const Kernel& kernel, Backend backend) {
  return *static_cast<const declared_kernels::Description* const*>(
      kernel.libraries.find(backend))[kernel.index];
}

// `scalar` must be an integer type or bool.
bool holds_exactly(const ScalarInfo& scalar, const c10::Scalar& value) {
  const int bits = scalar.kind == Kind::Bool ? 1 : value_bits(scalar);
  if (value.type() == c10::kUInt64) return bits == 64;
  if (value.type() == c10::kLong && bits >= 63)
    return scalar.range.is_signed || value.toLong() >= 0;
  const double x = value.toDouble(), end = std::ldexp(1, bits);
  return x == std::trunc(x) && x < end && x >= (scalar.range.is_signed ? -end : 0);
}

bool is_rounded_integer(const c10::Scalar& value, const ScalarInfo& seen) {
  if (value.type() != c10::kLong && value.type() != c10::kUInt64) return false;
  if (seen.kind != Kind::Float && seen.kind != Kind::Complex) return false;
  const bool is_negative = value.type() == c10::kLong && value.toLong() < 0;
  const uint64_t magnitude = is_negative ? 0 - uint64_t(value.toLong()) : value.toUInt64();
  return int(std::bit_width(magnitude)) - std::countr_zero(magnitude | uint64_t{1} << 63) >
         seen.range.mantissa_bits + 1;
}

}  // namespace

const declared_kernels::Description& Kernel::describe() const {
  return describe_in(*this, host_backend());
}

const declared_kernels::Description& Kernel::describe_for(const Tensor& any) const {
  const Backend backend = type_of(any).backend;
  const declared_kernels::Description& own = describe_in(*this, backend);
  if (!any.is_cpu()) {
    require_pass(backend, any.device(), &own, own.name, [&](self_check::Trials& trials) {
      self_check::check_kernel(trials, describe(), own);
    });
  }
  return own;
}

int Kernel::type_index(c10::ScalarType dtype) const {
  std::atomic<uint8_t>& known = known_types[int(dtype)];
  if (!known) {
    const auto& dtypes = describe().dtypes;
    const auto found = std::find(dtypes.begin(), dtypes.end(), called(dtype));
    if (found != dtypes.end()) known = 1 + (found - dtypes.begin());
  }
  return known - 1;
}

KernelCall::KernelCall(const Kernel& kernel, Arguments arguments)
    : Call(arguments), kernel(kernel), description(kernel.describe()) {}

void KernelCall::pass_on(const Inputs& inputs, std::vector<IValue>& values) {
  for (const Input& input : inputs)
    values.insert(values.end(), {input.tensor.defined() ? input.tensor : IValue(), input.number});
}

void KernelCall::check_numeric(const Inputs& inputs) {
  for (const Input& input : inputs) {
    if (input.tensor.defined()) numeric_scalar(input.tensor, input.name);
  }
}

void KernelCall::check_float8_gradients(const Inputs& inputs, c10::ScalarType result) {
  for (const Input& input : inputs) {
    if (!input.needs_gradient() || input.tensor.scalar_type() == result) continue;
    check_scaled_gradient(input);
    check_scaled_gradient(result);
  }
}

c10::ScalarType KernelCall::check_dtypes(const Inputs& inputs) const {
  const Input* first = nullptr;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Input& input = inputs[i];
    if (!input.tensor.defined()) continue;
    const c10::ScalarType dtype = input.tensor.scalar_type();
    if (const char* own = description.inputs[i].dtype) {
      TORCH_CHECK(dtype_called(own) == dtype, input.name, " has the dtype ", dtype_name(dtype),
                  ", but ", description.name, " declares ", dtype_name(own), " for it");
    } else if (!first) {
      first = &input;
      type_index(dtype, input.name);  // throws unless the kernel is declared for this dtype
    } else {
      TORCH_CHECK(dtype == first->tensor.scalar_type(), input.name, " has the dtype ",
                  dtype_name(dtype), ", but ", first->name, " has ",
                  dtype_name(first->tensor.scalar_type()));
    }
  }
  TORCH_CHECK_TYPE(first, description.name, " takes its dtype from a Tensor, but ",
                   "each input that could give it is a number");
  return first->tensor.scalar_type();
}

c10::ScalarType KernelCall::declared_dtype(const Inputs& inputs, const Gradients& gradients) const {
  size_t i = 0;
  while (description.inputs[i].dtype || !gradients.has(inputs[i])) ++i;
  return gradients[inputs[i]].dtype;
}

c10::ScalarType KernelCall::declared_dtype(const Inputs& inputs) const {
  size_t i = 0;
  while (description.inputs[i].dtype || !inputs[i].tensor.defined()) ++i;
  return inputs[i].tensor.scalar_type();
}

c10::ScalarType KernelCall::stored(const declared_kernels::Argument& input,
                                   c10::ScalarType declared) {
  if (!input.dtype) return declared;
  const auto found = dtype_called(input.dtype);
  TORCH_CHECK(found, input.name, " is declared as ", input.dtype, ", which this torch lacks");
  return *found;
}

c10::ScalarType KernelCall::computed(c10::ScalarType stored) {
  const ScalarInfo& scalar = numeric_scalar(stored, "the dtype");
  if (is_small_integer(scalar)) return scalar.range.is_signed ? c10::kChar : c10::kByte;
  if (!is_narrow_float(scalar)) return stored;
  return scalar.kind == Kind::Float ? c10::kFloat : c10::kComplexFloat;
}

const ScalarInfo& KernelCall::stored_scalar(const declared_kernels::Argument& input,
                                            c10::ScalarType declared) {
  return numeric_scalar(stored(input, declared), "the dtype");
}

void KernelCall::check_number(const char* name, const c10::Scalar& value, c10::ScalarType stored) {
  if (value.isSymbolic()) return;  // it is checked when it has a value
  const ScalarInfo& scalar = numeric_scalar(stored, "the dtype");
  const bool is_held =
      scalar.kind == Kind::Complex ||
      (!value.isComplex() && (scalar.kind == Kind::Float || holds_exactly(scalar, value)));
  TORCH_CHECK_VALUE(is_held, name, " is ", spelled(value), ", which ", dtype_name(stored),
                    " cannot hold");
}

void KernelCall::check_scalars(const Inputs& scalars, c10::ScalarType declared) const {
  for (size_t i = 0; i < scalars.size(); ++i) {
    const Input& given = scalars[i];
    const declared_kernels::Argument& scalar = description.scalars[i];
    TORCH_CHECK_TYPE(given.is_given(), scalar.name, " must be a number or a Tensor, not NoneType");
    if (given.number) {
      check_number(scalar.name, *given.number, stored(scalar, declared));
      continue;
    }
    TORCH_CHECK_TYPE(given.tensor.dim() == 0, scalar.name, " must be a number or have rank 0, but ",
                     "has the shape ", given.tensor.sym_sizes());
    TORCH_CHECK_TYPE(!scalar.sets_a_size, scalar.name,
                     " must be a number, not a Tensor, since the size of an output depends on it");
    numeric_scalar(given.tensor, scalar.name);
  }
}

Scalars KernelCall::read_scalars(const Runtime& runtime, const Inputs& scalars,
                                 c10::ScalarType declared) const {
  Scalars packed;
  for (size_t i = 0; i < scalars.size(); ++i) {
    const Input& given = scalars[i];
    if (given.number) {
      packed.set(constant_for(i, *given.number, declared), i);
      continue;
    }
    const auto* const device = runtime.device();
    TORCH_CHECK(!device || !device->primitives.is_capturing(device->queue), given.name,
                " is read at the call, so each replay of a graph would repeat its value; ",
                "declare it among the inputs, and pass it on the device");
    const c10::Scalar value = item_of(given.tensor);
    check_number(given.name, value, stored(description.scalars[i], declared));
    packed.set(constant_for(i, value, declared), i);
  }
  return packed;
}

// In a body, an integer may be an index, and a neighbouring one would give a wrong result.
Constant KernelCall::constant_for(size_t index, const c10::Scalar& value,
                                  c10::ScalarType declared) const {
  const declared_kernels::Argument& scalar = description.scalars[index];
  const c10::ScalarType dtype = computed(stored(scalar, declared));
  const ScalarInfo& seen = numeric_scalar(dtype, "the dtype that this computes in");
  TORCH_CHECK_VALUE(!description.has_bodies || scalar.dtype || !is_rounded_integer(value, seen),
                    scalar.name, " is ", spelled(value), ", which ", dtype_name(dtype),
                    " would round; declare it as Long in input_types, or pass a float");
  return constant_of(number_of(value), seen);
}

void KernelCall::save_scalars(const Inputs& scalars, Saved& saved) {
  for (const Input& scalar : scalars) {
    if (scalar.needs_gradient())
      throw_no_gradient(scalar.name, "a scalar has no gradient, as an input has");
    if (scalar.tensor.defined()) saved.inputs.push_back(scalar.index);
  }
}

int KernelCall::type_index(c10::ScalarType declared, const char* input) const {
  const int index = kernel.type_index(declared);
  TORCH_CHECK(index >= 0, input, " has the dtype ", dtype_name(declared), ", but ",
              description.name, " is declared for ", c10::Join(", ", description.dtypes));
  return index;
}

}  // namespace typedcopy::ops

#include "torch/dispatch/call.h"

#include "scalar/noise.h"

#include <c10/core/GradMode.h>

#include <charconv>

#include "torch/copy/copy.h"
#include "torch/core/geometry.h"
#include "torch/table/registry.h"

namespace typedcopy::ops {
namespace {

const Tensor kNoTensor;

bool is_optional(const c10::Argument& argument, c10::TypeKind kind) {
  const auto* optional = argument.type()->castRaw<c10::OptionalType>();
  return optional && optional->getElementType()->kind() == kind;
}

std::string lost_in_float8(c10::ScalarType dtype) {
  return c10::str("its scaled gradient would be rounded to ", dtype_name(dtype),
                  ", mostly to 0 (to train through quantised values, use fake_quantize)");
}

}  // namespace

bool needs_gradient(const Tensor& tensor) {
  return tensor.defined() && tensor.requires_grad() && c10::GradMode::is_enabled();
}

void Input::check_real() const {
  const bool is_complex = tensor.defined() ? tensor.is_complex() : number && number->isComplex();
  TORCH_CHECK_TYPE(!is_complex, name, " must be real, not complex");
  if (tensor.defined()) numeric_scalar(tensor, name);
}

void Input::check_seed() const {
  TORCH_CHECK(tensor.defined() && tensor.scalar_type() == c10::kLong && tensor.dim() == 0,
              "stochastic rounding needs a seed: an int64 tensor of rank 0");
}

uint64_t Input::seed(const Runtime& runtime) const {
  const auto* const device = runtime.device();
  TORCH_CHECK(!device || !device->primitives.is_capturing(device->queue),
              "stochastic rounding cannot be captured in a graph, since each replay would repeat "
              "the same noise; call it outside the graph");
  return scrambled(tensor.item<int64_t>());
}

Array Input::array() const {
  const Array array = array_of(view_of(tensor), name);
  TORCH_CHECK(tensor.is_cpu() || is_aligned(array.data, array.scalar()), "the elements of ", name,
              " are not aligned, so its device cannot address them");
  return array;
}

Term Input::term(const Runtime& runtime) const {
  if (!tensor.defined()) return number ? Term{.number = number_of(*number)} : Term{};
  const Array checked = array();
  return tensor.is_cpu() && runtime.device() ? Term{.number = number_of(item_of(tensor))}
                                             : Term{checked};
}

void check_scaled_gradient(const Input& input) {
  if (!input.needs_gradient() || !c10::isFloat8Type(input.tensor.scalar_type())) return;
  throw_no_gradient(input.name, lost_in_float8(input.tensor.scalar_type()));
}

void check_scaled_gradient(c10::ScalarType result) {
  if (c10::isFloat8Type(result)) throw_no_gradient("an input", lost_in_float8(result));
}

c10::Scalar item_of(const Tensor& tensor) {
  const ScalarInfo& scalar = numeric_scalar(tensor, "a number");
  c10::TensorOptions options(c10::kCPU);
  if (scalar.is_redefined)
    options = options.dtype(scalar.kind == Kind::Complex ? c10::kComplexFloat : c10::kFloat);
  return (tensor.is_cpu() && !scalar.is_redefined ? tensor : to_native(tensor, {options})).item();
}

Array result_array(const Tensor& tensor) { return Input{"out", 0, tensor, {}}.array(); }

Number number_of(const c10::Scalar& value) {
  if (value.type() == c10::kUInt64) return value.toUInt64();
  if (value.isIntegral(/*includeBool=*/true)) return value.toLong();
  return std::complex<double>(value.toComplexDouble());
}

std::string spelled(const c10::Scalar& value, bool as_double) {
  if (value.type() == c10::kUInt64) return std::to_string(value.toUInt64());
  if (value.isIntegral(/*includeBool=*/true)) return std::to_string(value.toLong());
  if (value.isComplex()) return c10::str(value.toComplexDouble());
  char text[32];
  const double x = value.toDouble();
  const auto written = as_double ? std::to_chars(text, std::end(text), x)
                                 : std::to_chars(text, std::end(text), float(x));
  return {text, written.ptr};
}

bool is_number_of_input(const c10::FunctionSchema& schema, size_t index) {
  const auto& arguments = schema.arguments();
  return index > 0 && index < arguments.size() &&
         is_optional(arguments[index], c10::TypeKind::NumberType) &&
         is_optional(arguments[index - 1], c10::TypeKind::TensorType);
}

Input Call::next_input() {
  const int index = position_;
  const IValue& value = next();
  Input input{arguments_.schema.arguments()[index].name().c_str(),
              index,
              value.isTensor() ? value.toTensor() : kNoTensor,
              {}};
  if (is_number_of_input(arguments_.schema, position_)) input.number = next_optional<c10::Scalar>();
  return input;
}

std::optional<at::DimVector> Call::next_optional_sizes() {
  const IValue& value = next();
  return value.isNone() ? std::nullopt : std::optional(value.toDimVector());
}

int Call::next_choice(std::initializer_list<std::string_view> choices) {
  const std::string& name = arguments_.schema.arguments()[position_].name();
  const std::string_view given = next().toStringView();
  const auto found = std::ranges::find(choices, given);
  TORCH_CHECK_VALUE(found != choices.end(), name, " must be one of '", c10::Join("', '", choices),
                    "', not '", given, "'");
  return found - choices.begin();
}

void Call::backward(Gradients&) const {
  TORCH_CHECK_NOT_IMPLEMENTED(false, primal(), " has no second derivative");
}

std::string Call::primal() const { return arguments_.schema.name(); }

void throw_no_gradient(std::string_view input, const std::string& reason) {
  TORCH_CHECK(false, input, " requires grad, but ", reason,
              "; detach() it, or call this under torch.no_grad()");
}

}  // namespace typedcopy::ops

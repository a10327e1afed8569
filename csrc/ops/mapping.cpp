#include "ops/mapping.h"

#include <ATen/ops/empty.h>

#include "binding/copy.h"
#include "binding/geometry.h"
#include "binding/host.h"
#include "binding/ownership.h"
#include "binding/port.h"
#include "binding/registry.h"
#include "core/number.h"
#include "core/overlap.h"

namespace typedcopy::ops {
namespace {

// A position is never converted, so it needs no declared type.
constexpr Scalar kPosition = describe<Declared<255, format::Unsigned<64>>>("", "", false);

const Scalar* computing_scalar(c10::ScalarType dtype) {
  return &numeric_scalar(dtype, "the dtype that this computes in");
}

bool spoils(const Tensor& out, const Tensor& input) {
  const Transfer own = prepare(view_of(out), view_of(out));
  if (broadcasts(out, input))
    return overlap(prepare(view_of(out), view_of(input))) == Overlap::Possible;
  const char* const data = static_cast<const char*>(input.const_data_ptr());
  const Layout layout = inspect(view_of(input), view_of(input)).layout;
  return data < own.dst + own.layout.extent(&Dim::dst, out.itemsize()) &&
         own.dst < data + layout.extent(&Dim::src, input.itemsize());
}

bool takes_result(const Tensor& out, const Tensors& inputs) {
  const Layout layout = inspect(view_of(out), view_of(out)).layout.in_dst_order();
  return !may_write_twice(layout, out.itemsize()) &&
         std::ranges::none_of(inputs, [&](const Tensor& input) { return spoils(out, input); });
}

}  // namespace

Mapping::Mapping(at::IntArrayRef sizes, const Tensor& dst, c10::ScalarType seen) : sizes_(sizes) {
  for (const int64_t size : sizes) {
    if (size != 1) dims[rank++] = {size, {}};
  }
  add(dst, dst.mutable_data_ptr(), seen);
  saturate = saturates(*operands[0].element.scalar);
}

void Mapping::add(const Tensor& input, c10::ScalarType seen) {
  add(input, input.const_data_ptr(), seen);
}

void Mapping::add(const Tensor& tensor, const void* data, c10::ScalarType seen) {
  const Element element = element_of(view_of(tensor), "a tensor");
  const int64_t missing = sizes_.size() - tensor.dim();
  for (int64_t i = 0, at = 0; i < int64_t(sizes_.size()); ++i) {
    if (sizes_[i] == 1) continue;
    const bool repeats = i < missing || tensor.size(i - missing) == 1;
    dims[at++].strides[count] = repeats ? 0 : tensor.stride(i - missing) * element.width();
  }
  operands[count++] = {Source::Memory,
                       static_cast<char*>(const_cast<void*>(data)),
                       element,
                       computing_scalar(seen),
                       {}};
}

void Mapping::add(const c10::Scalar& constant, c10::ScalarType seen) {
  operands[count++] = constant_operand(constant, seen);
}

void Mapping::add_position() {
  for (int64_t i = rank - 1, stride = 1; i >= 0; stride *= dims[i--].size)
    dims[i].strides[count] = stride;
  operands[count++] = {Source::Position, nullptr, {&kPosition}, &kPosition, {}};
}

Operand constant_operand(const c10::Scalar& value, c10::ScalarType seen) {
  const Scalar* const scalar = computing_scalar(seen);
  Operand operand{Source::Constant, nullptr, {scalar}, scalar, {}};
  const auto set_real = [&](auto real, int index) {
    alignment_of(*scalar) == 4 ? operand.constant.set(float(real), index)
                               : operand.constant.set(double(real), index);
  };
  if (scalar->kind == Kind::Bool) {
    operand.constant.set(value.toBool());
  } else if (scalar->kind == Kind::Integer) {
    // Little-endian, so a narrower integer is its first bytes.
    operand.constant.set(scalar->range.is_signed ? value.toLong() : value.toUInt64());
  } else if (value.type() == c10::kLong) {
    set_real(value.toLong(), 0);
  } else {
    set_real(value.toComplexDouble().real(), 0);
    if (scalar->kind == Kind::Complex) set_real(value.toComplexDouble().imag(), 1);
  }
  return operand;
}

Tensor allocate(at::IntArrayRef sizes, c10::ScalarType dtype, const Tensor& model,
                c10::MemoryFormat format) {
  const auto options = c10::TensorOptions(dtype).device(model.device());
  const bool preserves = format == c10::MemoryFormat::Preserve;
  Tensor result =
      model.sizes() == sizes
          ? allocate_like(model, options, format)
          : at::empty(sizes, options, preserves ? c10::MemoryFormat::Contiguous : format);
  if (result.is_cpu()) prepare_if_fresh(result, bytes_of(result));
  return result;
}

const Tensor& model_among(const Tensors& tensors, at::IntArrayRef sizes) {
  const auto found =
      std::ranges::find_if(tensors, [&](const Tensor& t) { return t.sizes() == sizes; });
  return found == tensors.end() ? tensors[0] : *found;
}

Tensor cast(const Tensor& tensor, c10::ScalarType dtype, c10::MemoryFormat format) {
  Tensor result = allocate_like(tensor, c10::TensorOptions(dtype).device(tensor.device()), format);
  copy_values(result, tensor, /*non_blocking=*/false);
  return result;
}

Tensor produce(const Arguments& inputs, c10::ScalarType dtype, const Tensor& out,
               c10::function_ref<void(const Tensor&)> fill, c10::MemoryFormat format) {
  const Sizes& sizes = inputs.sizes();
  const bool is_empty = c10::multiply_integers(sizes) == 0;
  const bool is_direct = out.defined() && (is_empty || takes_result(out, inputs.tensors()));
  if (is_direct && out.is_cpu() && !is_empty) prepare_if_fresh(out, bytes_of(out));
  const Tensor result =
      is_direct ? out : allocate(sizes, dtype, model_among(inputs.tensors(), sizes), format);
  if (!is_empty) fill(result);
  if (!out.defined()) {
    stats.count_native();
    return result;
  }
  if (!is_direct) copy_values(out, result, /*non_blocking=*/false);
  finish_copy(out);
  return out;
}

}  // namespace typedcopy::ops

#include "ops/results.h"

#include "binding/copy.h"
#include "binding/geometry.h"
#include "binding/host.h"
#include "binding/ownership.h"
#include "binding/port.h"
#include "binding/registry.h"
#include "core/overlap.h"

namespace typedcopy::ops {
namespace {

// The first of the tensors that has these sizes, or else the first.
const Tensor& model_among(const Tensors& tensors, at::IntArrayRef sizes) {
  const auto found =
      std::ranges::find_if(tensors, [&](const Tensor& t) { return t.sizes() == sizes; });
  return found == tensors.end() ? tensors[0] : *found;
}

bool spoils(const Tensor& out, const Tensor& input) {
  if (broadcasts(out, input))
    return overlap(prepare(view_of(out), view_of(input))) == Overlap::Possible;
  const Transfer own = prepare(view_of(out), view_of(out));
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

Tensor allocate(at::IntArrayRef sizes, c10::ScalarType dtype, const Tensor& model,
                c10::MemoryFormat format) {
  const auto options = c10::TensorOptions(dtype).device(model.device());
  const bool preserves = format == c10::MemoryFormat::Preserve;
  Tensor result = model.sizes() == sizes
                      ? allocate_like(model, options, format)
                      : at::empty(sizes, options, preserves ? kContiguous : format);
  if (result.is_cpu()) prepare_if_fresh(result, bytes_of(result));
  return result;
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

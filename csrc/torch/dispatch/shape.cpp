#include "torch/dispatch/shape.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty_strided.h>

#include <numeric>

#include "torch/copy/host.h"

namespace typedcopy::ops {
namespace {

using Order = at::DimVector;  // dimensions, innermost first

Shape dense(c10::SymIntArrayRef sizes, const Order& order, c10::ScalarType dtype) {
  Shape shape{SymSizes(sizes), SymSizes(sizes.size()), dtype};
  c10::SymInt stride = 1;
  for (const int64_t dim : order) {
    shape.strides[dim] = stride;
    stride *= sizes[dim].max(1);
  }
  return shape;
}

Order row_major(int64_t rank) {
  Order order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

// The order that torch keeps for a tensor with gaps or repeats: by stride, and then by size. A
// dimension with stride 0 compares with no other, and so stays where it is.
Order order_of(const Tensor& model) {
  const auto sizes = model.sym_sizes(), strides = model.sym_strides();
  const auto repeats = [&](int64_t dim) { return is_equal(strides[dim], 0); };
  Order order = row_major(model.dim());
  for (int64_t i = 1; i < model.dim(); ++i) {
    for (int64_t at = i, before = i - 1; before >= 0; --before) {
      const int64_t inner = order[before], outer = order[at];
      if (repeats(inner) || repeats(outer)) continue;
      if (TORCH_GUARD_OR_FALSE(strides[inner].sym_lt(strides[outer]))) break;
      if (TORCH_GUARD_OR_FALSE(strides[inner].sym_gt(strides[outer])) ||
          TORCH_GUARD_OR_FALSE(sizes[inner].sym_gt(sizes[outer]))) {
        std::swap(order[before], order[at]);
        at = before;
      }
    }
  }
  return order;
}

}  // namespace

Shape Shape::contiguous(c10::SymIntArrayRef sizes, c10::ScalarType dtype) {
  return dense(sizes, row_major(sizes.size()), dtype);
}

Shape Shape::like(const Tensor& model, c10::SymIntArrayRef sizes, c10::ScalarType dtype,
                  c10::MemoryFormat format) {
  using c10::MemoryFormat;
  if (format == MemoryFormat::ChannelsLast || format == MemoryFormat::ChannelsLast3d) {
    const Order order =
        format == MemoryFormat::ChannelsLast ? Order{1, 3, 2, 0} : Order{1, 4, 3, 2, 0};
    TORCH_CHECK(sizes.size() == order.size(), "memory_format is ", format, ", which needs rank ",
                order.size(), ", but the result has the shape ", sizes);
    return dense(sizes, order, dtype);
  }
  if (format == MemoryFormat::Contiguous || !are_same(model.sym_sizes(), sizes)) {
    return contiguous(sizes, dtype);
  }
  if (model.is_contiguous_or_false() || model.is_non_overlapping_and_dense()) {
    return {SymSizes(sizes), SymSizes(model.sym_strides()), dtype};
  }
  return dense(sizes, order_of(model), dtype);
}

Tensor Shape::allocate(c10::Device device) const {
  if (device.is_meta()) return at::detail::empty_strided_symint_meta(sizes, strides, dtype);
  if (!device.is_cpu()) {
    return at::empty_strided_symint(sizes, strides, c10::TensorOptions(dtype).device(device));
  }
  Tensor result = at::detail::empty_strided_cpu(C10_AS_INTARRAYREF_SLOW(sizes),
                                                C10_AS_INTARRAYREF_SLOW(strides), dtype);
  prepare_if_fresh(result);
  return result;
}

}  // namespace typedcopy::ops

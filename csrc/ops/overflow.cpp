#include "ops/overflow.h"

namespace typedcopy::ops {
namespace {

// The row-major index of the first flag that is set, or -1.
int64_t first_flag(const Tensor& flags) {
  const auto on_host = [](const Tensor& tensor) {
    if (tensor.is_cpu()) return tensor;
    const Tensor host = at::empty(tensor.sizes(), tensor.options().device(c10::kCPU));
    copy_values(host, tensor, /*non_blocking=*/false);
    return host;
  };
  if (!flags.is_cpu()) {  // so that in the usual case, four bytes cross the bus
    const Tensor any = allocate({}, c10::kFloat, flags);
    Mapping map(flags.sizes(), any, c10::kFloat);
    map.add(flags, c10::kFloat);
    Executor(flags).fold(Fold::Peak, map);
    if (*on_host(any).const_data_ptr<float>() == 0) return -1;
  }
  const Tensor host = on_host(flags);
  const auto* const first = host.const_data_ptr<uint8_t>();
  const void* const found = std::memchr(first, 1, host.numel());
  return found ? static_cast<const uint8_t*>(found) - first : -1;
}

std::string spelled_item(const Tensor& one) {
  return spelled(to_native(one, {c10::TensorOptions(c10::kCPU)}).item(), one.itemsize() >= 8);
}

[[noreturn]] void throw_overflow(const Converter& converter, const Sizes& sizes, int64_t flat) {
  const c10::NoGradGuard no_grad;
  Sizes index(sizes.size());
  for (int64_t i = sizes.size() - 1; i >= 0; flat /= sizes[i--]) index[i] = flat % sizes[i];
  const auto at_index = [&](const Tensor& tensor) {
    Tensor one = tensor.defined() ? tensor.expand(sizes) : tensor;
    for (size_t i = 0; one.defined() && i < index.size(); ++i) one = one.select(0, index[i]);
    return one;
  };
  const Tensor value = at_index(converter.src());
  const Term &scale = converter.options().scale, &bias = converter.options().bias;
  std::string becomes;
  if (scale.is_given() || bias.is_given()) {
    const ConvertOptions terms{{at_index(scale.tensor), scale.number},
                               {at_index(bias.tensor), bias.number}};
    becomes = " becomes " + spelled_item(convert(value, converter.computed(), terms)) + " and";
  }
  throw std::overflow_error(c10::str(
      "src at index (", c10::Join(", ", index), index.size() == 1 ? ",)" : ")", " is ",
      spelled_item(value), ", which", becomes, " does not fit ", dtype_name(converter.dtype())));
}

}  // namespace

void check_overflow(const Converter& converter, const Sizes& sizes) {
  const Tensor flags = allocate(sizes, c10::kByte, converter.src(), kContiguous);
  if (flags.numel() == 0) return;
  converter.flag_overflow(flags);
  if (const int64_t first = first_flag(flags); first >= 0) throw_overflow(converter, sizes, first);
}

}  // namespace typedcopy::ops

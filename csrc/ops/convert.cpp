#include "ops/convert.h"

#include "binding/copy.h"
#include "ops/converter.h"
#include "ops/gradient.h"
#include "ops/overflow.h"
#include "ops/reduce.h"

namespace typedcopy::ops {
namespace {

// Rounding and saturating pass a gradient through unchanged, as Tensor.to does.
Pullback convert_pullback(const Tensors& inputs, const Term& scale, c10::ScalarType computed) {
  std::vector<std::pair<Sizes, c10::ScalarType>> types;
  for (const Tensor& input : inputs) {
    types.emplace_back(input.defined() ? Sizes(input.sizes()) : Sizes(), input.scalar_type());
  }
  return [types, number = scale.number, computed](const Gradients& from) {
    const Term factors[] = {{from.saved[1], number}, {real_part(from.saved[0])}, {}};
    Tensors gradients(3);
    for (int i = 0; i < 3; ++i) {
      if (!from.wants(i)) continue;
      const Tensor whole = convert(real_part(from.of_outputs[0]), computed, {factors[i]});
      gradients[i] = sum_to(whole, types[i].first, types[i].second);
    }
    return gradients;
  };
}

}  // namespace

Tensor convert(const Tensor& src, std::optional<c10::ScalarType> wanted,
               const ConvertOptions& options) {
  Arguments arguments;
  arguments.add(src, "src", {.broadcasts = true});
  options.scale.check(arguments, "scale", /*broadcasts=*/true);
  options.bias.check(arguments, "bias", /*broadcasts=*/true);
  const c10::ScalarType dtype = arguments.check_result(wanted, options.out, src.scalar_type());
  TORCH_CHECK_VALUE(
      options.rounding != Rounding::Stochastic || is_narrow_float(numeric_scalar(dtype, "dtype")),
      "rounding='stochastic' is for half, bfloat16 and float8, but dtype is ", dtype_name(dtype));
  const Converter converter(src, dtype, options);
  const bool checks = options.overflow == Overflow::Raise && converter.can_overflow();
  if (converter.is_plain() && !checks && needs_gradient(src)) {
    return to_native(src, {c10::TensorOptions(dtype), false, /*copy=*/true, options.memory_format});
  }
  if (src.is_complex()) {
    TORCH_CHECK_NOT_IMPLEMENTED(!c10::isComplexType(dtype) || (converter.is_plain() && !checks),
                                "src and dtype are both complex, which only a plain cast may be; "
                                "convert torch.view_as_real(src) instead");
    warn_if_real(dtype);
  }

  if (checks) check_overflow(converter, arguments.sizes());
  const auto forward = [&] {
    return produce(
        arguments, dtype, options.out, [&](const Tensor& dst) { converter.write(dst); },
        options.memory_format);
  };
  const Tensor& scale = options.scale.tensor;
  const Tensors inputs{src, scale, options.bias.tensor};
  if (std::ranges::none_of(inputs, needs_gradient)) return forward();
  const Tensors saved{needs_gradient(scale) ? src : Tensor(),
                      needs_gradient(src) ? scale : Tensor()};
  return record(
      inputs, [&] { return Step{{forward()}, saved}; },
      convert_pullback(inputs, options.scale, converter.computed()))[0];
}

}  // namespace typedcopy::ops

// typedcopy.convert.
#include "engine/map/convert.h"

#include "torch/copy/copy.h"
#include "torch/core/geometry.h"
#include "torch/dispatch/hooks.h"
#include "torch/ops/gradients.h"

namespace typedcopy::ops {
namespace {

struct Convert : Call {
  using Call::Call;

  const Input src = next_input();
  const std::optional<c10::ScalarType> wanted = next_optional<c10::ScalarType>();
  const Input scale = next_input(), bias = next_input();
  const Overflow overflow =
      next_optional_choice<Overflow>({"torch", "saturate", "raise"}).value_or(default_overflow());
  const Rounding rounding = Rounding(next_choice({"torch", "nearest", "stochastic"}));
  const Input seed = next_input();
  const c10::MemoryFormat memory_format = next().toMemoryFormat();

  c10::ScalarType dtype() const { return wanted.value_or(src.tensor.scalar_type()); }

  bool is_affine() const { return scale.is_given() || bias.is_given(); }

  // In `backward`, src may be undefined.
  Overflow default_overflow() const {
    const bool is_integer =
        (wanted || src.tensor.defined()) && is_integer_or_bool(dtype()) && dtype() != c10::kBool;
    return is_affine() && is_integer ? Overflow::Saturate : Overflow::Torch;
  }

  // Asks for a dtype where torch would promote the result, as for an integer src with a float
  // scale. The default, which is the dtype of src, is then unlikely to be what the caller meant.
  void check_default_dtype(const Input& term) const {
    if (wanted || !term.is_given() || !is_integer_or_bool(dtype())) return;
    const bool is_fraction =
        term.number ? term.number->isFloatingPoint() : is_real_float(term.tensor.scalar_type());
    TORCH_CHECK_TYPE(!is_fraction && dtype() != c10::kBool, "with this ", term.name,
                     ", the result may not fit the ", dtype_name(dtype()),
                     " of src; give a dtype, such as torch.float32");
  }

  Conversion conversion() const {
    const int64_t rank = src.tensor.dim();
    const int64_t product_rank = std::max(rank, scale.tensor.defined() ? scale.tensor.dim() : 0);
    const ScalarInfo& from = numeric_scalar(src.tensor, "src");
    const ScalarInfo& to = numeric_scalar(dtype(), "dtype");
    // The plain cast to such a type rounds once, so a fused one must too.
    const bool is_nearest = rounding == Rounding::Torch && to.range.rounds_integers_once;
    return {to,
            from,
            is_affine(),
            scale.widens(rank),
            bias.widens(product_rank),
            overflow,
            is_nearest ? Rounding::Nearest : rounding};
  }

  Shapes meta() const override {
    Broadcast shape;
    shape.add(src.tensor, src.name);
    for (const Input* term : {&scale, &bias}) {
      term->check_real();
      check_default_dtype(*term);
      if (term->tensor.defined()) shape.add(term->tensor, term->name);
    }
    const Conversion how = conversion();
    if (rounding == Rounding::Stochastic) {
      TORCH_CHECK_VALUE(is_narrow_float(how.to),
                        "rounding='stochastic' is for half, bfloat16 and float8, but dtype is ",
                        dtype_name(dtype()));
      seed.check_seed();
    }
    TORCH_CHECK_NOT_IMPLEMENTED(how.from.kind != Kind::Complex || how.to.kind != Kind::Complex ||
                                    (how.is_plain_cast() && overflow != Overflow::Raise),
                                "src and dtype are both complex, which only a plain cast may be; "
                                "convert torch.view_as_real(src) instead");
    return {Shape::like(shape.model(), shape.sizes(), dtype(), memory_format)};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const Conversion how = conversion();
    const Array dst = result_array(results[0]);
    const ConvertInputs inputs{src.array(), scale.term(runtime), bias.term(runtime),
                               rounding == Rounding::Stochastic ? seed.seed(runtime) : 0};
    if (src.tensor.is_complex()) warn_if_real(dtype());
    if (overflow == Overflow::Raise) {
      if (const auto first = find_overflow(runtime, how, dst.sizes, inputs)) {
        throw_overflow(runtime, results[0].sizes(), *first);
      }
    }
    if (how.is_plain_cast()) {
      copy_values(results[0], src.tensor, /*non_blocking=*/false);
    } else {
      convert(runtime, how, dst, inputs);
    }
  }

  void throw_overflow(const Runtime& runtime, at::IntArrayRef sizes, int64_t flat) const {
    at::DimVector index(sizes.size());
    for (int64_t i = sizes.size() - 1; i >= 0; --i) {
      index[i] = flat % sizes[i];
      flat /= sizes[i];
    }
    const auto element = [&](const Tensor& tensor) {
      Tensor one = tensor.defined() ? tensor.expand(sizes) : tensor;
      for (size_t i = 0; one.defined() && i < index.size(); ++i) one = one.select(0, index[i]);
      return one;
    };
    const auto spelled_item = [](const Tensor& one) {
      return spelled(item_of(one), one.itemsize() >= 8);
    };
    const Tensor value = element(src.tensor);
    std::string becomes;
    if (const Conversion how = conversion(); how.is_affine) {
      const Tensor times = element(scale.tensor), plus = element(bias.tensor);
      const Tensor result = Shape::contiguous({}, how.is_wide() ? c10::kDouble : c10::kFloat)
                                .allocate(value.device());
      const Array dst = result_array(result);
      convert(runtime, {dst.scalar(), how.from, true, how.scale_widens, how.bias_widens}, dst,
              {src.with(value).array(), scale.with(times).term(runtime),
               bias.with(plus).term(runtime)});
      becomes = " becomes " + spelled_item(result) + " and";
    }
    hooks.raise_overflow(c10::str("src at index (", c10::Join(", ", index),
                                  index.size() == 1 ? ",)" : ")", " is ", spelled_item(value),
                                  ", which", becomes, " does not fit ", dtype_name(dtype())));
  }

  Saved save() const override {
    if (scale.is_given()) {
      check_scaled_gradient(dtype());
      check_scaled_gradient(src);
      check_scaled_gradient(scale);
    }
    Saved saved;
    if (scale.needs_gradient()) saved.inputs.push_back(src.index);
    if (src.needs_gradient()) saved.inputs.push_back(scale.index);
    return saved;
  }

  // Rounding and saturating pass a gradient through unchanged, as Tensor.to does.
  void backward(Gradients& gradients) const override {
    const Tensor& whole = gradients.of_results[0];
    const Tensor grad = c10::isComplexType(gradients[src].dtype) ? whole : real_part(whole);
    const auto is_wide = [](c10::ScalarType dtype) {
      return c10::elementSize(c10::toRealValueType(dtype)) == 8;
    };
    bool any_wide = is_wide(grad.scalar_type());
    for (const Input* input : {&src, &scale, &bias}) {
      any_wide |= gradients.has(*input) && is_wide(gradients[*input].dtype);
    }
    const auto set = [&](const Input& input, const Tensor& factor,
                         std::optional<c10::Scalar> number) {
      if (!gradients.wants(input)) return;
      const Gradients::Source& source = gradients[input];
      const bool is_affine =
          gradients.has(scale) || gradients.has(bias) || scale.number || bias.number;
      if (!is_affine) return gradients.set(input, sum_to(grad, source));
      // A gradient that has to be summed stays in float32 or double until after the sum.
      const bool is_final =
          are_same(grad.sym_sizes(), source.sizes) && !c10::isComplexType(source.dtype);
      const c10::ScalarType held = is_final ? source.dtype : any_wide ? c10::kDouble : c10::kFloat;
      gradients.set(input, sum_to(scaled(real_part(grad), held, factor, number), source));
    };
    set(src, scale.tensor, scale.number);
    set(scale, real_part(src.tensor), {});
    set(bias, {}, {});
  }

  // vmap runs the samples one by one where a batch dimension would change the result: the noise
  // depends on positions, and promotion to double and memory formats depend on ranks.
  Batching batching() const override {
    const bool is_by_sample = rounding == Rounding::Stochastic || scale.is_double() ||
                              bias.is_double() || memory_format != c10::MemoryFormat::Preserve;
    return is_by_sample ? Batching::OneByOne : Batching::Broadcast;
  }
};

const Builtin kConvert(kOf<Convert>, "convert");
const Builtin kConvertOrRaise(kOf<Convert>, "convert_or_raise");  // see Signature.raises_if

}  // namespace
}  // namespace typedcopy::ops

#include "ops/convert.h"

#include <ATen/ops/real.h>

#include "binding/copy.h"
#include "ops/executor.h"
#include "ops/gradient.h"
#include "ops/reduce.h"

namespace typedcopy::ops {
namespace {

using fused::Round;

template <class T>
constexpr c10::ScalarType kDtypeOf = c10::CppTypeToScalarType<T>::value;

// One call, and the choice of the function that serves it.
class Converter {
 public:
  Converter(const Tensor& src, c10::ScalarType dtype, const ConvertOptions& options)
      : src_(src),
        options_(options),
        from_(numeric_scalar(src.scalar_type(), "the dtype of src")),
        to_(numeric_scalar(dtype, "dtype")),
        is_affine_(options.scale.is_given() || options.bias.is_given()),
        saturates_(options.overflow == Overflow::Saturate && can_overflow()) {
    if (is_affine_) {
      // As torch promotes: a tensor of doubles widens all that follows, unless it is a lone one
      // beside a tensor with dimensions.
      const auto widens = [](const Term& term, int64_t rank) {
        return term.tensor.defined() && term.tensor.scalar_type() == c10::kDouble &&
               (term.tensor.dim() > 0 || rank == 0);
      };
      const Tensor& scale = options.scale.tensor;
      narrows_.src = alignment_of(from_) < 8 && alignment_of(to_) < 8;
      narrows_.product = narrows_.src && !widens(options.scale, src.dim());
      narrows_.sum = narrows_.product &&
                     !widens(options.bias, src.dim() + (scale.defined() ? scale.dim() : 0));
      is_wide_ = !narrows_.sum;
    } else if (from_.kind == Kind::Integer) {
      is_wide_ = from_.width >= 4 && options.rounding != Rounding::Torch;
    } else {
      is_wide_ = alignment_of(from_) == 8;
    }
  }

  c10::ScalarType computed() const { return is_wide_ ? c10::kDouble : c10::kFloat; }

  bool is_plain() const {
    return !is_affine_ && !saturates_ && (is_between_integers() || round() == Round::Later);
  }

  bool can_overflow() const {
    if (to_.kind == Kind::Bool) return false;
    const bool is_whole = from_.kind == Kind::Integer || from_.kind == Kind::Bool;
    return is_affine_ || !is_whole || to_.kind == Kind::Integer || is_narrow_float(to_);
  }

  void write(const Tensor& dst) const {
    if (is_plain()) return copy_values(dst, src_, /*non_blocking=*/false);
    fused::Rule rule = rounding_rule(to_, saturates_);
    rule.seed = options_.seed;
    const Round r = round();
    if (is_between_integers()) return with_integer<fused::ClampInteger>(dst, rule);
    if (!is_affine_ && from_.kind == Kind::Integer && from_.width == 8 && r != Round::Later) {
      return r == Round::AtRandom ? with_integer<RoundAtRandom>(dst, rule)
                                  : with_integer<RoundToNearest>(dst, rule);
    }
    if (saturates_ && to_.kind == Kind::Integer && to_.width == 8 && !to_.range.is_signed) {
      return r == Round::Later ? run<fused::SaturateToUInt64<Round::Later>>(dst, rule)
                               : run<fused::SaturateToUInt64<Round::ToInteger>>(dst, rule);
    }
    // No float holds the largest uint32. The other 32-bit and 64-bit casts saturate anyway.
    const bool to_uint32 = to_.kind == Kind::Integer && to_.width == 4 && !to_.range.is_signed;
    if (r == Round::ToNearest) return run<fused::Scale<double, Round::ToNearest>>(dst, rule);
    is_wide_ || (saturates_ && to_uint32) ? scale<double>(dst, rule) : scale<float>(dst, rule);
  }

  // Writes 1 for each element that does not fit, and 0 for the others.
  void flag_overflow(const Tensor& flags) const {
    const Rounding rounding = options_.rounding;
    if (is_between_integers())
      return with_integer<fused::IntegerOverflows>(flags, rounding_rule(to_, true));
    is_wide_ ? run<fused::Overflows<double>>(flags, overflow_rule<double>(to_, rounding))
             : run<fused::Overflows<float>>(flags, overflow_rule<float>(to_, rounding));
  }

 private:
  template <class I>
  using RoundAtRandom = fused::RoundInteger<I, Round::AtRandom>;
  template <class I>
  using RoundToNearest = fused::RoundInteger<I, Round::ToNearest>;

  bool is_between_integers() const {
    return !is_affine_ && from_.kind == Kind::Integer && to_.kind == Kind::Integer;
  }

  // From float32 the cast rounds once and to nearest, except into the lowest power of two.
  Round round() const {
    if (options_.rounding == Rounding::Torch) return Round::Later;
    if (options_.rounding == Rounding::Stochastic) return Round::AtRandom;
    if (to_.kind == Kind::Integer) return Round::ToInteger;
    const bool is_due = is_narrow_float(to_) && (is_wide_ || to_.range.mantissa_bits == 0);
    return is_due ? Round::ToNearest : Round::Later;
  }

  template <class T>
  void scale(const Tensor& dst, const fused::Rule& rule) const {
    if (round() == Round::AtRandom) return run<fused::Scale<T, Round::AtRandom>>(dst, rule);
    if (round() == Round::ToInteger) return run<fused::Scale<T, Round::ToInteger>>(dst, rule);
    run<fused::Scale<T, Round::Later>>(dst, rule);
  }

  template <template <class> class Function>
  void with_integer(const Tensor& dst, fused::Rule rule) const {
    if (from_.width == 8 && !from_.range.is_signed) {
      rule.least = 0;
      return run<Function<uint64_t>>(dst, rule);
    }
    rule.most = std::min<uint64_t>(rule.most, INT64_MAX);
    run<Function<int64_t>>(dst, rule);
  }

  // A function takes src; then perhaps scale and bias; then perhaps the position.
  template <class Function>
  void run(const Tensor& dst, fused::Rule rule) const {
    using S = Signature<Function>;
    const c10::ScalarType seen = []<class First, class... Rest>(List<First, Rest...>) {
      return kDtypeOf<First>;
    }(typename S::Inputs{});
    Mapping map(dst.sizes(), dst, kDtypeOf<typename S::Result>);
    map.add(src_, seen);
    if (S::count >= 4) {
      const auto add = [&](const Term& term, double identity) {
        term.tensor.defined() ? map.add(term.tensor, seen)
                              : map.add(term.number.value_or(identity), seen);
      };
      add(options_.scale, 1);
      add(options_.bias, -0.0);  // 0.0 would turn -0.0 into 0.0
    }
    if (map.count < S::count) map.add_position();
    rule.narrows = narrows_;
    Executor(dst).fused<Function>(map, rule);
  }

  const Tensor& src_;
  const ConvertOptions& options_;
  const Scalar &from_, &to_;
  const bool is_affine_, saturates_;
  bool is_wide_;  // the value to be rounded is a double
  fused::Narrowing narrows_{};
};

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

[[noreturn]] void throw_overflow(const Tensor& src, const Sizes& sizes, int64_t flat,
                                 c10::ScalarType dtype, c10::ScalarType computed,
                                 const ConvertOptions& options) {
  const c10::NoGradGuard no_grad;
  Sizes index(sizes.size());
  for (int64_t i = sizes.size() - 1; i >= 0; flat /= sizes[i--]) index[i] = flat % sizes[i];
  const auto at_index = [&](const Tensor& tensor) {
    Tensor one = tensor.defined() ? tensor.expand(sizes) : tensor;
    for (size_t i = 0; one.defined() && i < index.size(); ++i) one = one.select(0, index[i]);
    return one;
  };
  std::string value = spelled_item(at_index(src));
  if (options.scale.is_given() || options.bias.is_given()) {
    const Term scale{at_index(options.scale.tensor), options.scale.number};
    const Term bias{at_index(options.bias.tensor), options.bias.number};
    value +=
        ", which becomes " + spelled_item(convert(at_index(src), computed, {scale, bias})) + " and";
  } else {
    value += ", which";
  }
  throw std::overflow_error(c10::str("src at index (", c10::Join(", ", index),
                                     index.size() == 1 ? ",)" : ")", " is ", value,
                                     " does not fit ", dtype_name(dtype)));
}

// Rounding and saturating pass a gradient through unchanged, as Tensor.to does.
Pullback convert_pullback(const Tensors& inputs, const Term& scale, c10::ScalarType computed) {
  std::vector<std::pair<Sizes, c10::ScalarType>> types;
  for (const Tensor& input : inputs) {
    types.emplace_back(input.defined() ? Sizes(input.sizes()) : Sizes(), input.scalar_type());
  }
  return [types, number = scale.number, computed](const Gradients& from) {
    const auto real = [](const Tensor& t) {
      return t.defined() && t.is_complex() ? at::real(t) : t;
    };
    const Term factors[] = {{from.saved[1], number}, {real(from.saved[0])}, {}};
    Tensors gradients(3);
    for (int i = 0; i < 3; ++i) {
      if (!from.wants(i)) continue;
      const Tensor whole = convert(real(from.of_outputs[0]), computed, {factors[i]});
      gradients[i] = sum_to(whole, types[i].first, types[i].second);
    }
    return gradients;
  };
}

}  // namespace

void place_term(Term& term, const char* name, const Tensor& src) {
  Tensor& tensor = term.tensor;
  const bool is_complex =
      tensor.defined() ? tensor.is_complex() : term.number && term.number->isComplex();
  TORCH_CHECK_TYPE(!is_complex, name, " must be real, not complex");
  if (!tensor.defined()) return;
  Arguments().add(tensor, name);
  numeric_scalar(tensor.scalar_type(), c10::str("the dtype of ", name).c_str());
  if (tensor.is_cpu() && tensor.dim() == 0 && !src.is_cpu()) {
    tensor = to_native(tensor, {c10::TensorOptions(src.device()), /*non_blocking=*/true});
  }
}

Tensor convert(const Tensor& src, std::optional<c10::ScalarType> wanted, ConvertOptions options) {
  Arguments arguments;
  arguments.add_broadcast(src, "src");
  for (const auto& [term, name] : {std::pair(&options.scale, "scale"), {&options.bias, "bias"}}) {
    place_term(*term, name, src);
    if (term->tensor.defined()) arguments.add_broadcast(term->tensor, name);
  }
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

  if (checks && c10::multiply_integers(arguments.sizes()) > 0) {
    const Tensor flags =
        allocate(arguments.sizes(), c10::kByte, src, c10::MemoryFormat::Contiguous);
    converter.flag_overflow(flags);
    if (const int64_t first = first_flag(flags); first >= 0) {
      throw_overflow(src, arguments.sizes(), first, dtype, converter.computed(), options);
    }
  }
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

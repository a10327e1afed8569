// A block format's schemas have only the arguments that it has a use
// for: see codegen/signature/block_formats.py.
#include "torch/ops/block_format.h"

#include "engine/blocks/calls.h"
#include "engine/copy/copy.h"
#include "engine/map/scale_grid.h"
#include "engine/self_check/self_check.h"
#include "torch/core/devices.h"
#include "torch/table/registry.h"

namespace typedcopy::ops {
namespace {

using blocks::Codec;

struct BlockFormat {
  Libraries& libraries;  // of its declaration file
  int index;

  const Codec& on(Backend backend) const {
    return static_cast<const Codec*>(libraries.find(backend))[index];
  }
};

bool is_value_dtype(c10::ScalarType dtype) {
  return dtype == c10::kHalf || dtype == c10::kBFloat16 || dtype == c10::kFloat;
}

constexpr char kValueDtypes[] = "torch.float16, torch.bfloat16 or torch.float32";

SymSizes with_last(c10::SymIntArrayRef sizes, c10::SymInt last) {
  SymSizes changed(sizes);
  changed.back() = std::move(last);
  return changed;
}

class FormatCall : public Call {
 public:
  FormatCall(const BlockFormat& format, Arguments arguments)
      : Call(arguments), format_(format), codec(format.on(host_backend())) {}

 private:
  const BlockFormat& format_;

 protected:
  // `codec` is the host's, and serves to describe the block format. Only the codec of a tensor's
  // own backend has the kernels to run on it.
  const Codec& codec;
  const Codec& codec_for(const Tensor& any) const {
    const Backend backend = type_of(any).backend;
    const Codec& own = format_.on(backend);
    if (!any.is_cpu()) {
      require_pass(backend, any.device(), &own, own.name, [&](self_check::Trials& trials) {
        self_check::check_format(trials, codec, own);
      });
    }
    return own;
  }

  std::optional<Input> next_input_if(bool is_there) {
    return is_there ? std::optional(next_input()) : std::nullopt;
  }

  c10::ScalarType dtype_named(const char* name) const {
    const auto found = dtype_called(name);
    TORCH_CHECK(found, codec.name, " is stored as ", name, ", which this torch lacks");
    return *found;
  }

  void check_rank(const Input& input) const {
    TORCH_CHECK_VALUE(input.tensor.dim() > 0, input.name, " has rank 0, but ", codec.name,
                      "'s blocks run along the last dimension");
    declared_scalar(input.tensor.scalar_type(), input.name);
  }

  void check_dtype(const Input& input, bool fits, const char* own, const char* others) const {
    TORCH_CHECK_TYPE(fits, input.name, " has the dtype ", dtype_name(input.tensor.scalar_type()),
                     ", but ", codec.name, " takes ", own ? dtype_name(own) : "", others);
    check_rank(input);
  }

  // The kernels store such scales with torch's bits for the input's dtype, so the declarations must
  // not have redefined that dtype.
  void check_holds_scales(const Input& input) const {
    const ScalarInfo& scalar = declared_scalar(input.tensor.scalar_type(), input.name);
    TORCH_CHECK_TYPE(codec.scale_dtype || blocks::can_hold_scales(scalar), codec.name,
                     " has scales in the dtype of ", input.name, ", but the bits of ", scalar.name,
                     " are declared otherwise than those of torch.", scalar.dtype);
  }

  void check_scale_dtype(const Input& scales) const {
    const c10::ScalarType dtype = scales.tensor.scalar_type();
    if (codec.scale_dtype) {
      const bool are_bytes = codec.has_power_scale && dtype == c10::kByte;
      check_dtype(scales, are_bytes || dtype == dtype_named(codec.scale_dtype), codec.scale_dtype,
                  codec.has_power_scale ? ", or the same bytes as torch.uint8" : "");
    } else {
      check_dtype(scales, is_value_dtype(dtype), nullptr, kValueDtypes);
      check_holds_scales(scales);
    }
  }

  void check_zero_points(const Input& zero_points, const Input& scales) const {
    check_dtype(zero_points, zero_points.tensor.scalar_type() == c10::kChar, "int8", "");
    const auto own = zero_points.tensor.sym_sizes(), wanted = scales.tensor.sym_sizes();
    TORCH_CHECK(std::ranges::equal(own, wanted, can_be_equal), "zero_points has the shape ", own,
                ", but scales has ", wanted);
  }

  // Checks the length of a block where the call chooses it. `what` starts the error message.
  void check_length(const c10::SymInt& length, const char* what) const {
    TORCH_CHECK_VALUE(can_be_equal(length % codec.traits.per_byte, 0), what, length, ", but ",
                      codec.name, " has two codes in a byte, so a block must have an even size");
    TORCH_CHECK_VALUE(!TORCH_GUARD_OR_FALSE(length.sym_gt(blocks::kMaxRun)), what, length,
                      ", but a block has at most 2^30 elements");
  }

  static void check_global_scale(const Input& scale) {
    scale.check_real();
    if (scale.tensor.defined()) {
      TORCH_CHECK_TYPE(scale.tensor.is_floating_point(), scale.name, " has the dtype ",
                       dtype_name(scale.tensor.scalar_type()), ", but must be a float");
      TORCH_CHECK(can_be_equal(scale.tensor.sym_numel(), 1), scale.name, " has the shape ",
                  scale.tensor.sym_sizes(), ", but it is one number for the whole tensor");
    } else if (scale.number && !scale.number->isSymbolic()) {
      const float value = scale.number->toDouble();
      TORCH_CHECK_VALUE(std::isfinite(value) && !std::signbit(value), scale.name, " is ",
                        spelled(*scale.number), ", but must be a finite float32, and not negative");
    }
  }

  static void store_global_scale(const Runtime& runtime, const Array& dst, const Input& scale) {
    Term term = scale.term(runtime);
    if (term.array) {
      term.array->sizes = {};
      term.array->strides = {};
    }
    fill(runtime, dst, term);
  }
};

// The arguments that quantize and fake_quantize share.
struct EncodingCall : FormatCall {
  using FormatCall::FormatCall;

  const Input src = next_input();
  const std::optional<int64_t> wanted_block =
      codec.traits.length ? codec.traits.length : next_optional<int64_t>();
  const std::optional<ScaleRounding> scale_rounding =
      codec.has_power_scale
          ? next_optional_choice<ScaleRounding>({"floor", "ceil", "even", "rceil"})
          : std::nullopt;
  const std::optional<Input> global_scale = next_input_if(codec.traits.has_global_scale);
  const bool searches = codec.can_search && next().toBool();
  const bool is_stochastic = next_choice({"nearest", "stochastic"});
  const Input seed = next_input();

  virtual c10::SymInt length() const {
    if (wanted_block == kWholeDimension) return src.tensor.sym_size(-1).max(codec.traits.per_byte);
    return wanted_block.value_or(codec.default_length);
  }

  void check_src() const {
    TORCH_CHECK_TYPE(is_value_dtype(src.tensor.scalar_type()), "src has the dtype ",
                     dtype_name(src.tensor.scalar_type()), ", but ", codec.name, " takes ",
                     kValueDtypes);
    check_rank(src);
    check_holds_scales(src);
  }

  void check_options() const {
    const int64_t block = wanted_block.value_or(codec.default_length);
    TORCH_CHECK_VALUE(block > 0 || block == kWholeDimension, "block is ", block,
                      ", but must be at least 1, or -1 for the whole last dimension");
    check_length(length(), block > 0 ? "block is " : "the last dimension of src is ");
    TORCH_CHECK_VALUE(can_be_equal(src.tensor.sym_size(-1) % length(), 0), "src has the shape ",
                      src.tensor.sym_sizes(), ", but its last dimension must be a multiple of ",
                      length(), ", the size of ", codec.name, "'s blocks");
    if (global_scale) check_global_scale(*global_scale);
    TORCH_CHECK_VALUE(!searches || !is_stochastic,
                      "search=True may pick a scale under which elements saturate, so their mean ",
                      "would not be exact with rounding='stochastic'");
    if (is_stochastic) seed.check_seed();
  }

  blocks::Encoding encoding(const Runtime& runtime) const {
    return {length().expect_int(), scale_rounding,
            is_stochastic ? std::optional(seed.seed(runtime)) : std::nullopt, searches};
  }

  void settle_global_scale(const Runtime& runtime, const Array& dst) const {
    if (global_scale->is_given()) return store_global_scale(runtime, dst, *global_scale);
    blocks::find_global_scale(runtime, codec, dst, src.array());
  }

  Batching batching() const override {
    return global_scale || is_stochastic ? Batching::OneByOne : Batching::Leading;
  }
};

struct QuantizeBlocks : EncodingCall {
  using EncodingCall::EncodingCall;

  const Input scales = next_input();
  const std::optional<Input> zero_points = next_input_if(codec.traits.has_zero_points);

  // If scales are given and `block` is not, their shape gives the length of a block.
  c10::SymInt length() const override {
    if (wanted_block || !scales.is_given() || is_equal(scales.tensor.sym_size(-1), 0))
      return EncodingCall::length();
    const c10::SymInt size = src.tensor.sym_size(-1), blocks = scales.tensor.sym_size(-1);
    TORCH_CHECK(size > 0 && can_be_equal(size % blocks, 0), "scales has the shape ",
                scales.tensor.sym_sizes(), ", which does not cut src of the shape ",
                src.tensor.sym_sizes(), " into whole blocks");
    return size / blocks;
  }

  void check_given() const {
    if (zero_points) {
      TORCH_CHECK_TYPE(zero_points->is_given() == scales.is_given(), codec.name,
                       " takes scales and zero_points together, or neither");
    }
    if (!scales.is_given()) return;
    check_scale_dtype(scales);
    if (zero_points) check_zero_points(*zero_points, scales);
    TORCH_CHECK_TYPE(!scale_rounding && !searches, searches ? "search" : "scale_rounding",
                     " is for choosing scales, but scales are given");
    TORCH_CHECK_TYPE(!global_scale || global_scale->is_given(), codec.name,
                     " needs the global_scale that the given scales were made for");
  }

  c10::ScalarType scale_dtype() const {
    if (codec.scale_dtype) return dtype_named(codec.scale_dtype);
    return (scales.is_given() ? scales : src).tensor.scalar_type();
  }

  Shapes meta() const override {
    check_src();
    check_given();
    check_options();
    const auto sizes = src.tensor.sym_sizes();
    const SymSizes grid = with_last(sizes, sizes.back() / length());
    TORCH_CHECK(
        !scales.is_given() || std::ranges::equal(scales.tensor.sym_sizes(), grid, can_be_equal),
        "scales has the shape ", scales.tensor.sym_sizes(), ", but src of the shape ", sizes,
        " needs ", c10::SymIntArrayRef(grid), ": one for each ", length(),
        " along the last dimension");
    Shapes shapes{Shape::contiguous(with_last(sizes, sizes.back() / codec.traits.per_byte),
                                    dtype_named(codec.code_dtype)),
                  Shape::contiguous(grid, scale_dtype())};
    if (codec.traits.has_zero_points) shapes.push_back(Shape::contiguous(grid, c10::kChar));
    if (global_scale) shapes.push_back(Shape::contiguous({}, c10::kFloat));
    for (const Shape& shape : shapes) declared_scalar(shape.dtype, "the dtype of a result");
    return shapes;
  }

  // The results are in the order of `meta`, which leaves out those that the format lacks.
  blocks::Encoded named(const Tensors& results) const {
    size_t taken = 0;
    const auto next_result = [&] { return result_array(results[taken++]); };
    blocks::Encoded parts{.codes = next_result(), .scales = next_result()};
    if (zero_points) parts.zero_points = next_result();
    if (global_scale) parts.global_scale = next_result();
    return parts;
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    blocks::Encoding how = encoding(runtime);
    if (scales.is_given()) how.given_scales = scales.array();
    if (scales.is_given() && zero_points) how.given_zero_points = zero_points->array();
    const blocks::Encoded dst = named(results);
    if (global_scale) settle_global_scale(runtime, *dst.global_scale);
    blocks::quantize(runtime, codec_for(src.tensor), how, dst, src.array());
  }

  Saved save() const override {
    throw_no_gradient(src.needs_gradient()      ? src.name
                      : scales.needs_gradient() ? scales.name
                                                : global_scale->name,
                      "quantize has no gradient, as fake_quantize has");
  }
};

struct FakeQuantizeBlocks : EncodingCall {
  using EncodingCall::EncodingCall;

  Shapes meta() const override {
    check_src();
    check_options();
    return {Shape::like(src.tensor, src.tensor.sym_sizes(), src.tensor.scalar_type())};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    std::optional<Temporary> scale;
    if (global_scale)
      settle_global_scale(runtime, scale.emplace(runtime, Sizes(), runtime.scalar<float>()));
    blocks::fake_quantize(runtime, codec_for(src.tensor), encoding(runtime),
                          result_array(results[0]), src.array(), scale);
  }

  Saved save() const override {
    if (global_scale && global_scale->needs_gradient())
      throw_no_gradient(global_scale->name, "fake_quantize has a gradient only for src");
    return {};
  }

  void backward(Gradients& gradients) const override {
    gradients.set(src, gradients.of_results[0]);
  }
};

struct DequantizeBlocks : FormatCall {
  using FormatCall::FormatCall;

  const Input codes = next_input(), scales = next_input();
  const std::optional<Input> zero_points = next_input_if(codec.traits.has_zero_points);
  const std::optional<Input> global_scale = next_input_if(codec.traits.has_global_scale);
  const c10::ScalarType dtype = next_optional<c10::ScalarType>().value_or(
      codec.scale_dtype ? c10::kBFloat16 : scales.tensor.scalar_type());
  const std::optional<Input> inverse = next_input_if(codec.traits.has_global_scale);

  const Input& given_global_scale() const { return inverse->is_given() ? *inverse : *global_scale; }

  void check_dtypes() const {
    const c10::ScalarType code = codes.tensor.scalar_type();
    check_dtype(codes,
                code == c10::kByte || code == c10::kChar || code == c10::kInt ||
                    code == dtype_named(codec.code_dtype),
                codec.code_dtype, ", or the same bytes as torch.uint8, torch.int8 or torch.int32");
    check_scale_dtype(scales);
    TORCH_CHECK_TYPE(is_value_dtype(dtype), codec.name, " decodes to ", kValueDtypes, ", not ",
                     dtype_name(dtype));
    declared_scalar(dtype, "dtype");
  }

  // `sizes` are those of the decoded result.
  void check_scales(c10::SymIntArrayRef sizes) const {
    const auto own = scales.tensor.sym_sizes();
    const auto shapes = [&] {
      return c10::str("scales has the shape ", own, ", but codes of the shape ",
                      codes.tensor.sym_sizes(), " hold ", sizes, " values");
    };
    if (const int length = codec.traits.length) {
      TORCH_CHECK_VALUE(can_be_equal(sizes.back() % length, 0), "codes of the shape ",
                        codes.tensor.sym_sizes(), " hold ", sizes,
                        " values, but the last dimension must be a multiple of ", length,
                        ", the size of ", codec.name, "'s blocks");
      const SymSizes grid = with_last(sizes, sizes.back() / length);
      TORCH_CHECK(std::ranges::equal(own, grid, can_be_equal), shapes(), ", which need ",
                  c10::SymIntArrayRef(grid), ": one for each ", length,
                  " along the last dimension");
      return;
    }
    const bool has_blocks = !is_equal(own.back(), 0);
    TORCH_CHECK(std::ranges::equal(own, with_last(sizes, own.back()), can_be_equal) &&
                    can_be_equal(has_blocks ? sizes.back() % own.back() : sizes.back(), 0),
                shapes(),
                "; the two must differ only in the last dimension, by the size of a block");
    if (has_blocks) check_length(sizes.back() / own.back(), "by the shapes, a block has the size ");
  }

  Shapes meta() const override {
    check_dtypes();
    const int64_t per_element = codec.traits.per_byte * codes.tensor.element_size();
    const SymSizes sizes =
        with_last(codes.tensor.sym_sizes(), codes.tensor.sym_size(-1) * per_element);
    check_scales(sizes);
    if (zero_points) check_zero_points(*zero_points, scales);
    if (global_scale) {
      TORCH_CHECK_TYPE(global_scale->is_given() != inverse->is_given(), codec.name,
                       " needs global_scale, which multiplies, or inverse_global_scale, which ",
                       "divides", inverse->is_given() ? "; not both" : "");
      check_global_scale(given_global_scale());
    }
    return {Shape::contiguous(sizes, dtype)};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    blocks::Encoded src{codes.array(), scales.array()};
    if (zero_points) src.zero_points = zero_points->array();
    std::optional<Temporary> scale;
    if (global_scale) {
      src.global_scale = scale.emplace(runtime, Sizes(), runtime.scalar<float>());
      store_global_scale(runtime, *scale, given_global_scale());
    }
    blocks::dequantize(runtime, codec_for(codes.tensor), result_array(results[0]), src,
                       inverse && inverse->is_given());
  }

  Saved save() const override {
    throw_no_gradient(codes.needs_gradient()    ? codes.name
                      : scales.needs_gradient() ? scales.name
                                                : given_global_scale().name,
                      "a format's dequantize has no gradient, as its fake_quantize has");
  }

  Batching batching() const override {
    return global_scale ? Batching::OneByOne : Batching::Leading;
  }
};

template <class C>
Operator::Maker calls_in(BlockFormat format) {
  return [format](Arguments arguments) { return std::make_unique<C>(format, arguments); };
}

}  // namespace

const Operator& define_format_function(Libraries& libraries, int index, const std::string& space,
                                       std::string_view function, const std::string& schema) {
  const BlockFormat format{libraries, index};
  if (function == "quantize")
    return Operator::define(space, schema, calls_in<QuantizeBlocks>(format));
  if (function == "dequantize")
    return Operator::define(space, schema, calls_in<DequantizeBlocks>(format), /*has_out=*/true);
  return Operator::define(space, schema, calls_in<FakeQuantizeBlocks>(format));
}

}  // namespace typedcopy::ops

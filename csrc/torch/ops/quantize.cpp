// typedcopy.quantize, dequantize and fake_quantize.
#include "engine/map/quantize.h"

#include "engine/copy/copy.h"
#include "engine/map/sum.h"
#include "torch/core/geometry.h"
#include "torch/ops/gradients.h"

namespace typedcopy::ops {
namespace {

using BlockLengths = std::optional<at::DimVector>;

// Whether `shorter` is `longer` without some of its dimensions of size 1.
bool lacks_only_ones(c10::SymIntArrayRef shorter, c10::SymIntArrayRef longer) {
  size_t matched = 0;
  for (const c10::SymInt& size : longer) {
    const bool is_next = matched < shorter.size() && is_one(size) == is_one(shorter[matched]);
    if (is_next) {
      if (!can_be_equal(size, shorter[matched])) return false;
      ++matched;
    } else if (!is_one(size)) {
      return false;
    }
  }
  return matched == shorter.size();
}

// How a tensor is cut into blocks.
struct Grid {
  at::DimVector lengths;  // of a block, along each dimension
  SymSizes sizes;         // of a tensor with one value for each block

  Grid(const Input& input, const BlockLengths& block) : input_(input), block_(block) {
    const int64_t rank = input.tensor.dim();
    lengths.assign(rank, block ? 1 : kWholeDimension);
    if (!block) return;
    TORCH_CHECK_VALUE(int64_t(block->size()) <= rank, "block is ", at::IntArrayRef(*block),
                      ", but ", input.name, " has rank ", rank,
                      "; give at most one size for each dimension");
    std::ranges::copy(*block, lengths.end() - block->size());
    for (int64_t i = 0; i < rank; ++i) {
      const int64_t length = std::min<int64_t>(lengths[i], INT64_MAX / 2);
      TORCH_CHECK_VALUE(length >= 1 || length == kWholeDimension, "block is ",
                        at::IntArrayRef(*block),
                        ", but a size must be at least 1, or -1 for the whole dimension");
      sizes.push_back(
          length == kWholeDimension ? 1 : (input.tensor.sym_size(i) + (length - 1)) / length);
    }
  }

  void check_scale(const Input& scale) const {
    scale.check_real();
    const c10::ScalarType dtype = scale.tensor.defined() ? scale.tensor.scalar_type() : c10::kFloat;
    TORCH_CHECK_TYPE(dtype != c10::kByte && dtype != c10::kChar, "scale has the dtype ",
                     dtype_name(dtype),
                     ". If its bytes are e8m0 exponents, as in an MX checkpoint, ",
                     "pass scale.view(torch.float8_e8m0fnu); if they are numbers, scale.float()");
    const auto own = scale.tensor.defined() ? scale.tensor.sym_sizes() : c10::SymIntArrayRef();
    TORCH_CHECK(
        own.size() <= sizes.size() ? lacks_only_ones(own, sizes) : lacks_only_ones(sizes, own),
        "scale has the shape ", own, ", but ", input_.name, " of the shape ",
        input_.tensor.sym_sizes(),
        " with block=", block_ ? c10::str(at::IntArrayRef(*block_)) : "None", " needs ",
        c10::SymIntArrayRef(sizes), "; pass the block that the scale was made for");
  }

  // Views a scale that has passed check_scale in the shape of the grid.
  Tensor fitted(const Input& scale) const {
    const Tensor& tensor = scale.tensor;
    if (!tensor.defined()) return tensor;
    scale.array();  // checks its storage
    return are_same(tensor.sym_sizes(), sizes) ? tensor : tensor.view_symint(sizes);
  }

 private:
  const Input& input_;
  const BlockLengths& block_;
};

IValue listed(const BlockLengths& block) {
  return block ? IValue(at::IntArrayRef(*block)) : IValue();
}
IValue if_defined(const Tensor& tensor) { return tensor.defined() ? tensor : IValue(); }

// The arguments that quantize, fake_quantize and its gradient start with.
struct QuantizingCall : Call {
  using Call::Call;

  const Input src = next_input();
  const c10::ScalarType dtype = next().toScalarType();
  const BlockLengths block = next_optional_sizes();
  const Input scale = next_input();
  const bool is_stochastic = next_choice({"nearest", "stochastic"});
  const Input seed = next_input();

  Grid checked_grid() const {
    src.check_real();
    const ScalarInfo& code = numeric_scalar(dtype, "dtype");
    TORCH_CHECK_VALUE(code.width == 1 && code.range.is_signed && code.bits > 1,
                      "dtype must be torch.int8, a signed float8 type or a declared signed type of "
                      "2 to 8 bits, not ",
                      dtype_name(dtype));
    const Grid grid(src, block);
    if (scale.is_given()) grid.check_scale(scale);
    if (is_stochastic) seed.check_seed();
    return grid;
  }

  // Returns the engine's options, and writes the caller's scales, if there are any, into `scales`.
  Quantization prepare(const Runtime& runtime, const Grid& grid, const Array& scales) const {
    const auto drawn = is_stochastic ? std::optional(seed.seed(runtime)) : std::nullopt;
    if (scale.is_given()) {
      const Tensor fitted = grid.fitted(scale);
      fill(runtime, scales, scale.with(fitted).term(runtime));
    }
    return {sizes_of(grid.lengths), !scale.is_given(), drawn};
  }

  static Temporary room_for_scales(const Runtime& runtime, const Grid& grid) {
    return {runtime, sizes_of(C10_AS_INTARRAYREF_SLOW(grid.sizes)), runtime.scalar<float>()};
  }

  Batching batching() const override {
    return block && !scale.is_given() && !is_stochastic ? Batching::Leading : Batching::OneByOne;
  }
};

struct Quantize : QuantizingCall {
  enum Result { kCodes, kScales };
  using QuantizingCall::QuantizingCall;

  const c10::MemoryFormat memory_format = next().toMemoryFormat();

  Shapes meta() const override {
    const Grid grid = checked_grid();
    return {Shape::like(src.tensor, src.tensor.sym_sizes(), dtype, memory_format),
            Shape::contiguous(grid.sizes, c10::kFloat)};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const Grid grid(src, block);
    const Array codes = result_array(results[kCodes]), scales = result_array(results[kScales]);
    quantize(runtime, prepare(runtime, grid, scales), codes, scales, src.array());
  }

  Saved save() const override {
    throw_no_gradient(src.needs_gradient() ? src.name : scale.name,
                      "quantize has no gradient, as fake_quantize has");
  }

  Batching batching() const override {
    const bool keeps_strides = memory_format == c10::MemoryFormat::Preserve;
    return keeps_strides ? QuantizingCall::batching() : Batching::OneByOne;
  }
};

struct Dequantize : Call {
  using Call::Call;

  const Input q = next_input(), scale = next_input();
  const c10::ScalarType dtype = next_optional<c10::ScalarType>().value_or(c10::kFloat);
  const BlockLengths block = next_optional_sizes();

  Shapes meta() const override {
    q.check_real();
    TORCH_CHECK_TYPE(scale.is_given(), "scale must be a Tensor or a number, not None");
    Grid(q, block).check_scale(scale);
    numeric_scalar(dtype, "dtype");
    return {Shape::like(q.tensor, q.tensor.sym_sizes(), dtype)};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const Grid grid(q, block);
    const Tensor fitted = grid.fitted(scale);
    dequantize(runtime, sizes_of(grid.lengths), result_array(results[0]), q.array(),
               scale.with(fitted).term(runtime), scale.widens(q.tensor.dim()));
  }

  Saved save() const override {
    check_scaled_gradient(q);
    check_scaled_gradient(scale);
    check_scaled_gradient(dtype);
    Saved saved;
    if (scale.needs_gradient()) saved.inputs.push_back(q.index);
    if (q.needs_gradient()) saved.inputs.push_back(scale.index);
    return saved;
  }

  void backward(Gradients& gradients) const override {
    const Tensor grad = real_part(gradients.of_results[0]);
    if (gradients.wants(q)) {
      gradients.set(q, Builtin::named("dequantize")({grad, if_defined(scale.tensor), scale.number,
                                                     gradients[q].dtype, listed(block)})[0]);
    }
    if (gradients.wants(scale)) {
      const Gradients::Source& source = gradients[scale];
      const Tensor products =
          scaled(grad, source.dtype == c10::kDouble ? c10::kDouble : c10::kFloat, q.tensor);
      const Tensor sums = Builtin::named("_sum_blocks")({products, source.dtype, listed(block)})[0];
      gradients.set(scale, sums.view_symint(source.sizes));
    }
  }

  Batching batching() const override {
    const bool is_stacked = block && scale.tensor.defined() && !scale.is_double() &&
                            scale.tensor.device() == q.tensor.device();
    return is_stacked ? Batching::Leading : Batching::OneByOne;
  }
};

// The gradient of dequantize's scales.
struct SumBlocks : Call {
  static constexpr char kSchema[] =
      "_sum_blocks(Tensor x, ScalarType dtype, int[]? block) -> Tensor";
  using Call::Call;

  const Input x = next_input();
  const c10::ScalarType dtype = next().toScalarType();
  const BlockLengths block = next_optional_sizes();

  Shapes meta() const override {
    TORCH_CHECK(numeric_scalar(x.tensor, x.name).kind == Kind::Float, "x must hold real floats");
    numeric_scalar(dtype, "dtype");
    return {Shape::contiguous(Grid(x, block).sizes, dtype)};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    sum_blocks(runtime, sizes_of(Grid(x, block).lengths), result_array(results[0]), x.array());
  }

  std::string primal() const override { return "dequantize"; }
  Batching batching() const override { return block ? Batching::Leading : Batching::OneByOne; }
};

struct FakeQuantize : QuantizingCall {
  using QuantizingCall::QuantizingCall;

  Shapes meta() const override {
    checked_grid();
    TORCH_CHECK_TYPE(src.tensor.is_floating_point(), "src has the dtype ",
                     dtype_name(src.tensor.scalar_type()), ", but fake_quantize takes floats");
    return {Shape::like(src.tensor, src.tensor.sym_sizes(), src.tensor.scalar_type())};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const Grid grid(src, block);
    const Tensor codes =
        Shape::like(src.tensor, src.tensor.sym_sizes(), dtype).allocate(src.tensor.device());
    const Temporary scales = room_for_scales(runtime, grid);
    const Quantization how = prepare(runtime, grid, scales);
    quantize(runtime, how, result_array(codes), scales, src.array());
    dequantize(runtime, how.lengths, result_array(results[0]), result_array(codes), {scales},
               /*widen=*/false);
  }

  Saved save() const override {
    if (!scale.is_given()) return {};
    check_scaled_gradient(scale);
    return {{src.index, scale.index, seed.index}, {}};
  }

  // Nothing saturates under a scale that was found from src, so the gradient then passes unchanged.
  void backward(Gradients& gradients) const override {
    const Tensor& grad = gradients.of_results[0];
    if (!scale.is_given()) return gradients.set(src, grad);
    const auto gradient = [&](bool is_of_scale) {
      return Builtin::named("_fake_quantize_gradient")(
          {src.tensor, dtype, listed(block), if_defined(scale.tensor), scale.number,
           is_stochastic ? "stochastic" : "nearest", if_defined(seed.tensor), grad,
           is_of_scale})[0];
    };
    if (gradients.wants(src)) gradients.set(src, gradient(false));
    if (gradients.wants(scale))
      gradients.set(scale, gradient(true).view_symint(gradients[scale].sizes));
  }
};

// The gradient of src or of the scales, for a fake_quantize that was given its scales.
struct FakeQuantizeGradient : QuantizingCall {
  static constexpr char kSchema[] =
      "_fake_quantize_gradient(Tensor src, ScalarType dtype, int[]? block, Tensor? scale, "
      "Scalar? scale_number, str rounding, Tensor? seed, Tensor grad, bool is_of_scale) -> Tensor";
  using QuantizingCall::QuantizingCall;

  const Input grad = next_input();
  const bool is_of_scale = next().toBool();

  Shapes meta() const override {
    const Grid grid = checked_grid();
    grad.check_real();
    TORCH_CHECK(
        src.tensor.is_floating_point() &&
            std::ranges::equal(grad.tensor.sym_sizes(), src.tensor.sym_sizes(), can_be_equal) &&
            (is_of_scale ? scale.tensor.defined() : scale.is_given()),
        "these are not the arguments of a call of fake_quantize with a scale");
    if (is_of_scale) return {Shape::contiguous(grid.sizes, scale.tensor.scalar_type())};
    return {Shape::like(src.tensor, src.tensor.sym_sizes(), src.tensor.scalar_type())};
  }

  void run(const Runtime& runtime, const Tensors& results) const override {
    const Grid grid(src, block);
    const Temporary scales = room_for_scales(runtime, grid);
    const FakeQuantization fake{prepare(runtime, grid, scales), numeric_scalar(dtype, "dtype"),
                                src.array(), scales, grad.array()};
    const Array dst = result_array(results[0]);
    if (is_of_scale) {
      fake.gradient_of_scales(runtime, dst);
    } else {
      fake.gradient_of_src(runtime, dst);
    }
  }

  std::string primal() const override { return "fake_quantize"; }
};

const Builtin kQuantize(kOf<Quantize>, "quantize");
const Builtin kDequantize(kOf<Dequantize>, "dequantize");
const Builtin kFakeQuantize(kOf<FakeQuantize>, "fake_quantize");
const Builtin kSumBlocks(kOf<SumBlocks>);
const Builtin kFakeQuantizeGradient(kOf<FakeQuantizeGradient>);

}  // namespace
}  // namespace typedcopy::ops

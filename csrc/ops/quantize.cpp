#include "ops/quantize.h"

#include "binding/host.h"
#include "binding/ownership.h"
#include "ops/blocks.h"
#include "ops/executor.h"
#include "ops/gradient.h"

namespace typedcopy::ops {
namespace {

// src is read twice, so the CPU takes it in slabs that are still in the second-level cache the
// second time.
constexpr int64_t kSlabBytes = 192 << 10;

// The operands of a quantiser's map.
enum { kCodes, kValues, kScales, kPeaks };

Map pick_operands(const Map& map, std::initializer_list<int> picked) {
  Map result;
  result.habits = map.habits;
  for (int i = 0; i < map.rank(); ++i) result.dims.push_back({map.dims[i].size, {}});
  for (const int k : picked) {
    for (int i = 0; i < map.rank(); ++i)
      result.dims[i].strides[result.count] = map.dims[i].strides[k];
    result.operands[result.count++] = map.operands[k];
  }
  return result;
}

template <class T>
void quantize_blocks(const Executor& executor, const Scalar& dst, const Map& map) {
  using fused::Divide, fused::Round;

  Map peaks = pick_operands(map, {kPeaks, kValues});
  executor.fold(Fold::Peak, peaks);

  Map scales = pick_operands(map, {kScales, kPeaks});
  for (int i = 0; i < scales.rank(); ++i) {
    if (scales.dims[i].strides[0] == 0) scales.dims[i].size = 1;
  }
  scales.operands[scales.count++] = constant_operand(largest_value(dst), kDtypeOf<T>);
  executor.fused<fused::ScaleOfPeak<T>>(scales, scale_rule(dst));

  Map codes = pick_operands(map, {kCodes, kValues, kScales});
  const fused::Rule rule = rounding_rule(dst, /*saturates=*/true);
  if (dst.kind == Kind::Integer) return executor.fused<Divide<T, Round::ToInteger>>(codes, rule);
  executor.fused<Divide<T, sizeof(T) == 8 ? Round::ToNearest : Round::Later>>(codes, rule);
}

template <class T>
void quantize_region(const Executor& executor, const Scalar& dst, Map& map) {
  map.simplify(kValues);
  const int outermost = map.rank() - 1;
  const MapDim& dim = map.dims[outermost];
  const int64_t bytes = map.numel() * map.operands[kValues].element.width();
  const int64_t step = std::max<int64_t>(1, kSlabBytes / (bytes / dim.size));
  const int64_t slabs = ceil_div(dim.size, step);
  // With few slabs, the threads share each pass instead.
  if (!executor.is_host() || dim.strides[kScales] == 0 || slabs < 2 * usable_threads()) {
    return quantize_blocks<T>(executor, dst, map);
  }
  share(slabs, {map.numel(), map.operands[kValues].element.width()},
        [&](int64_t first, int64_t last) {
          for (int64_t at = first * step; at < std::min(last * step, dim.size); at += step) {
            Map slab = map;
            slab.narrow(outermost, at, std::min(step, dim.size - at));
            quantize_blocks<T>(executor, dst, slab);
          }
        });
}

// The gradient of the scales: the sum over each block of grad * q.
Tensor scale_gradient(const Tensor& grad, const Tensor& q, const Blocks& blocks,
                      c10::ScalarType held) {
  const Tensor products = convert(grad, held, {{q}});
  const Tensor sums = zeros(blocks.grid(), held, q, kContiguous);
  if (q.numel() == 0) return sums;
  Mapping map(q.sizes(), sums, held);
  map.add(products, held);
  const Executor executor(q);
  blocks.for_each_region(map, 1, [&](Map& region) { executor.fold(Fold::Sum, region); });
  return sums;
}

}  // namespace

Tensors quantize(const Tensor& src, c10::ScalarType dtype, const std::optional<Sizes>& block) {
  Arguments().add(src, "src");
  const Scalar &from = numeric_scalar(src.scalar_type(), "the dtype of src"),
               &to = numeric_scalar(dtype, "dtype");
  TORCH_CHECK_TYPE(from.kind != Kind::Complex, "src must be real, not complex");
  TORCH_CHECK_VALUE(to.width == 1 && to.range.is_signed,
                    "dtype must be torch.int8 or a signed float8 type, not ", dtype_name(dtype));
  TORCH_CHECK(!needs_gradient(src), "src requires grad, but quantize has no gradient; ",
              "detach() it, or call this under torch.no_grad()");
  const Blocks blocks(src, "src", block);
  const Tensor q = allocate(src.sizes(), dtype, src);
  stats.count_native();
  if (src.numel() == 0) return {q, zeros(blocks.grid(), c10::kFloat, src, kContiguous)};

  const bool is_wide = from.width == 8;
  const c10::ScalarType held = is_wide ? c10::kDouble : c10::kFloat;
  const Tensor scales = allocate(blocks.grid(), c10::kFloat, src, kContiguous);
  const Tensor peaks = is_wide ? allocate(blocks.grid(), held, src, kContiguous) : scales;
  Mapping map(src.sizes(), q, held);
  for (const Tensor* operand : {&src, &scales, &peaks}) map.add(*operand, held);
  const Executor executor(src);
  blocks.for_each_region(map, 1 << kScales | 1 << kPeaks, [&](Map& region) {
    is_wide ? quantize_region<double>(executor, to, region)
            : quantize_region<float>(executor, to, region);
  });
  map.finish();
  return {q, scales};
}

Tensor dequantize(const Tensor& q, const Term& scale, std::optional<c10::ScalarType> wanted,
                  const std::optional<Sizes>& block, const Tensor& out) {
  Arguments arguments;
  arguments.add(q, "q", {.broadcasts = true});
  const Scalar& from = numeric_scalar(q.scalar_type(), "the dtype of q");
  TORCH_CHECK_TYPE(from.kind != Kind::Complex, "q must be real, not complex");
  TORCH_CHECK_TYPE(scale.is_given(), "scale must be a Tensor or a number, not None");
  const Blocks blocks(q, "q", block);
  scale.check(arguments, "scale", /*broadcasts=*/false);
  const Tensor& scales = scale.tensor;
  if (scales.scalar_type() == c10::kByte || scales.scalar_type() == c10::kChar) {
    TORCH_WARN("dequantize takes a scale of ", dtype_name(scales.scalar_type()),
               " for whole numbers. ",
               "If its bytes are e8m0 exponents, as in an MX checkpoint, pass ",
               "scale.view(torch.float8_e8m0fnu); if they are numbers, scale.float()");
  }
  const at::IntArrayRef sizes = scales.defined() ? scales.sizes() : at::IntArrayRef();
  const bool is_one =
      c10::multiply_integers(sizes) == 1 && c10::multiply_integers(blocks.grid()) == 1;
  TORCH_CHECK(is_one || sizes == at::IntArrayRef(blocks.grid()), "scale has the shape ", sizes,
              ", but q of the shape ", q.sizes(),
              " with block=", block ? c10::str(at::IntArrayRef(*block)) : "None", " needs ",
              at::IntArrayRef(blocks.grid()), "; pass the block that quantize was given");
  const c10::ScalarType dtype = arguments.check_result(wanted, out, c10::kFloat);

  const bool is_wide = scale.widens(q.dim());
  const c10::ScalarType held = is_wide ? c10::kDouble : c10::kFloat;
  const auto fill = [&](const Tensor& dst) {
    Mapping map(q.sizes(), dst, held);
    map.add(q, held);
    scale.add_to(map, dst, held, 1);
    map.add(-0.0, held);
    fused::Rule rule = rounding_rule(*map.operands[0].element.scalar, /*saturates=*/false);
    rule.narrows.src = true;
    const Executor executor(q);
    blocks.for_each_region(map, 1 << 2, [&](Map& region) {
      is_wide ? executor.fused<fused::Scale<double, fused::Round::Later>>(region, rule)
              : executor.fused<fused::Scale<float, fused::Round::Later>>(region, rule);
    });
    map.finish();
  };
  if (!needs_gradient(q) && !needs_gradient(scales)) return produce(arguments, dtype, out, fill);

  const auto pullback = [block, number = scale.number, held](const Gradients& from) {
    const Tensor grad = real_part(from.of_outputs[0]), &q = from.saved[0], &scales = from.saved[1];
    Tensors gradients(2);
    if (from.wants(0)) gradients[0] = dequantize(grad, {scales, number}, q.scalar_type(), block);
    if (from.wants(1)) {
      gradients[1] = record_last("dequantize", from, [&] {
        const Tensor sums = scale_gradient(grad, q, Blocks(q, "q", block), held);
        return Tensors{cast(sums.view(scales.sizes()), scales.scalar_type())};
      })[0];
    }
    return gradients;
  };
  return record(
      {q, scales}, [&] { return Step{{produce(arguments, dtype, out, fill)}, {q, scales}}; },
      pullback)[0];
}

}  // namespace typedcopy::ops

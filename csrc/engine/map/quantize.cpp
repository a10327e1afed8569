#include "engine/map/quantize.h"

#include "engine/map/convert.h"
#include "engine/map/execute.h"
#include "engine/map/mapping.h"
#include "engine/map/sum.h"
#include "scalar/rules.h"

namespace typedcopy {
namespace {

using fused::Divide, fused::Round;

// src is read twice, so the CPU takes it in slabs that are still in the second-level cache the
// second time.
constexpr int64_t kSlabBytes = 192 << 10;

// The operands of a quantiser's map. Each pass picks some.
enum { kCodes, kValues, kScales, kAmaxes, kNoise };

Map pick_operands(const Map& map, std::initializer_list<int> picked) {
  Map result;
  result.dims.reserve(map.rank());
  for (const MapDim& dim : map.dims) result.dims.push_back({dim.size, {}});
  for (const int k : picked) {
    for (int i = 0; i < map.rank(); ++i)
      result.dims[i].strides[result.count] = map.dims[i].strides[k];
    result.operands[result.count++] = map.operands[k];
  }
  return result;
}

// Shrinks a map whose dst has one element for each block, so that it visits each block once.
Map once_for_each_block(Map map) {
  for (MapDim& dim : map.dims) {
    if (dim.strides[fused::kDst] == 0) dim.size = 1;
  }
  return map;
}

// T is the type of the arithmetic.
template <class T>
struct Quantizer {
  const Runtime& runtime;
  const Quantization& how;
  const ScalarInfo& code;

  void find_amaxes(const Map& map) const {
    Map amaxes = pick_operands(map, {kAmaxes, kValues});
    run_fold(runtime, Fold::Amax, amaxes);
  }

  void scales_from_amaxes(const Map& map) const {
    Map scales = once_for_each_block(pick_operands(map, {kScales, kAmaxes}));
    const ScalarInfo* const seen = map.operands[kValues].seen;
    const Constant largest = constant_of(std::complex(largest_value(code)), *seen);
    scales.operands[scales.count++] = {Source::Constant, nullptr, {seen}, seen, largest};
    run_fused<fused::ScaleOfAmax<T>>(runtime, scales, scale_rule(code));
  }

  void check_scales(const Map& map) const {
    Map scales = once_for_each_block(pick_operands(map, {kScales, kAmaxes, kScales}));
    run_fused<fused::CheckedScale<T>>(runtime, scales, {});
  }

  int encoder() const {
    if (how.seed) return fused::kIndexOf<Divide<T, Round::AtRandom>>;
    if (code.kind == Kind::Integer) return fused::kIndexOf<Divide<T, Round::ToInteger>>;
    return fused::kIndexOf<Divide<T, sizeof(T) == 8 ? Round::ToNearest : Round::Later>>;
  }

  fused::Rule encoder_rule() const { return rounding_rule(code, /*saturates=*/true); }

  Map encoding(const Map& map) const {
    return how.seed ? pick_operands(map, {kCodes, kValues, kScales, kNoise})
                    : pick_operands(map, {kCodes, kValues, kScales});
  }

  void in_two_passes(const Map& map, bool streams = false) const {
    find_amaxes(map);
    if (how.finds_scales) scales_from_amaxes(map);
    Map codes = encoding(map);
    codes.streams = streams;
    run_fused(runtime, encoder(), codes, encoder_rule());
    if (!how.finds_scales) check_scales(map);
  }

  bool in_one_pass(const Runtime::Device& device, const Map& map) const {
    Map codes = encoding(map);
    codes.parameters.set(encoder_rule());
    codes.simplify(fused::kSrc);
    const device::Scaling scaling{scale_rule(code), float(largest_value(code)),
                                  how.finds_scales ? nullptr : map.operands[kAmaxes].data};
    if (!device.primitives.quantize(encoder(), codes, scaling, device.queue)) return false;
    if (!how.finds_scales) check_scales(map);
    return true;
  }

  void run(Map& region) const {
    if (runtime.device() && in_one_pass(*runtime.device(), region)) return;
    region.simplify(kValues);
    const MapDim& outermost = region.dims.back();
    const Work work{region.numel(), region.operands[kValues].stored.width()};
    const int64_t step =
        std::max<int64_t>(1, kSlabBytes / (work.elements / outermost.size * work.width));
    const int64_t slabs = ceil_div(outermost.size, step);
    // With few slabs, the threads share each pass instead.
    if (runtime.device() || outermost.strides[kScales] == 0 || slabs < 2 * runtime.threads()) {
      return in_two_passes(region);
    }
    const bool streams = cpu::should_stream(
        runtime.machine(), traffic_of(runtime, pick_operands(region, {kCodes, kValues})));
    runtime.share(slabs, work, [&](int64_t first, int64_t last) {
      for (int64_t at = first * step; at < std::min(last * step, outermost.size); at += step) {
        Map slab = region;
        slab.narrow(region.rank() - 1, at, std::min(step, outermost.size - at));
        in_two_passes(slab, streams);
      }
    });
  }
};

template <class T>
void quantize_in(const Runtime& runtime, const Quantization& how, const Array& codes,
                 const Array& scales, const Array& src) {
  const ScalarInfo& seen = runtime.scalar<T>();
  std::optional<Temporary> own_amaxes;
  if (!how.finds_scales || &seen != &scales.scalar())
    own_amaxes.emplace(runtime, scales.sizes, seen);
  Mapping map(runtime, codes, seen);
  map.add(src, seen);
  map.add_in_place(scales, seen).is_per_block = true;
  map.add_in_place(own_amaxes ? *own_amaxes : scales, seen).is_per_block = true;
  if (how.seed) map.add_noise(*how.seed);
  const Quantizer<T> quantizer{runtime, how, codes.scalar()};
  for (ScaleGrid grid(map, src.sizes, how.lengths); grid.next_region();) quantizer.run(map);
  map.finish();
}

// Runs a function of (src, scale, grad), and perhaps of the codes.
template <template <class> class Function>
void map_gradient(const Runtime& runtime, const FakeQuantization& fake, const Array& dst,
                  const Array* codes = nullptr) {
  const bool is_wide = fake.src.scalar().width == 8;
  const ScalarInfo& seen = runtime.computed(fake.src.scalar());
  Mapping map(runtime, dst, seen);
  map.add(fake.src, seen);
  map.add(fake.scales, seen).is_per_block = true;
  map.add(fake.grad, seen);
  if (codes) map.add(*codes, seen);
  const auto nearest_rule = is_wide ? overflow_rule<double> : overflow_rule<float>;
  const fused::Rule rule =
      fake.how.seed ? rounding_rule(fake.code, /*saturates=*/true)
                    : nearest_rule(fake.code, runtime.cast_rules(fake.code), Rounding::Nearest);
  const int function =
      is_wide ? fused::kIndexOf<Function<double>> : fused::kIndexOf<Function<float>>;
  for (ScaleGrid grid(map, fake.src.sizes, fake.how.lengths); grid.next_region();)
    run_fused(runtime, function, map, rule);
  map.finish();
}

}  // namespace

void quantize(const Runtime& runtime, const Quantization& how, const Array& codes,
              const Array& scales, const Array& src) {
  if (src.is_empty()) {
    if (how.finds_scales) clear(runtime, scales);
  } else if (src.scalar().width == 8) {
    quantize_in<double>(runtime, how, codes, scales, src);
  } else {
    quantize_in<float>(runtime, how, codes, scales, src);
  }
}

void dequantize(const Runtime& runtime, Sizes lengths, const Array& dst, const Array& codes,
                const Term& scales, bool widen) {
  if (dst.is_empty()) return;
  const ScalarInfo& seen = widen ? runtime.scalar<double>() : runtime.scalar<float>();
  if (dst.scalar().kind == Kind::Integer) {
    const Temporary products(runtime, dst.sizes, seen);
    dequantize(runtime, lengths, products, codes, scales, widen);
    return convert(runtime, {.to = dst.scalar(), .from = seen, .overflow = Overflow::Saturate}, dst,
                   {products});
  }
  // On its way to float32 through a double, a 64-bit integer would be rounded twice.
  std::optional<Temporary> as_floats;
  if (widen && codes.scalar().kind == Kind::Integer && codes.scalar().width == 8)
    copy(runtime, as_floats.emplace(runtime, codes.sizes, runtime.scalar<float>()), codes);
  Mapping map(runtime, dst, seen);
  map.add(as_floats ? *as_floats : codes, seen);
  map.add(scales, seen, 1).is_per_block = true;
  map.add(Term{}, seen, -0.0);
  fused::Rule rule = rounding_rule(dst.scalar(), /*saturates=*/false);
  rule.narrows.src = true;
  const int function = widen ? fused::kIndexOf<fused::Scale<double, Round::Later>>
                             : fused::kIndexOf<fused::Scale<float, Round::Later>>;
  for (ScaleGrid grid(map, dst.sizes, lengths); grid.next_region();)
    run_fused(runtime, function, map, rule);
  map.finish();
}

void FakeQuantization::gradient_of_src(const Runtime& runtime, const Array& dst) const {
  if (!src.is_empty()) map_gradient<fused::GradientOfValue>(runtime, *this, dst);
}

void FakeQuantization::gradient_of_scales(const Runtime& runtime, const Array& dst) const {
  if (src.is_empty()) return clear(runtime, dst);
  const Temporary codes(runtime, src.sizes, code);
  const Temporary terms(runtime, src.sizes, runtime.computed(src.scalar()));
  quantize(runtime, how, codes, scales, src);
  map_gradient<fused::GradientOfScale>(runtime, *this, terms, &codes);
  sum_blocks(runtime, how.lengths, dst, terms);
}

}  // namespace typedcopy

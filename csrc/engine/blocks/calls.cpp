#include "engine/blocks/calls.h"

#include "engine/blocks/tiles.h"
#include "engine/map/execute.h"
#include "engine/map/mapping.h"
#include "scalar/range.h"

namespace typedcopy::blocks {
namespace {

ValueType value_type(const ScalarInfo& scalar) {
  if (scalar.width == 4) return ValueType::Float32;
  return scalar.range.bias == format::Half::bias ? ValueType::Half : ValueType::BFloat16;
}

// The greatest float32 that is still finite once it is rounded to that type.
float last_finite(const ScalarInfo& scalar) {
  const double tie = largest_value(scalar) + top_spacing(scalar.range) / 2;
  return scalar.width == 4 ? FLT_MAX : std::nextafter(float(tie), 0.f);
}

// One of a block format's kernels, with the arguments that are the same for every tile.
struct Pass {
  const Runtime& runtime;
  const ScalarInfo* seen;  // the type that the kernel sees the values as
  Kernel kernel;
  Run common;

  Pass(const Runtime& runtime, const Kernels& kernels, const Encoding& how, const Array& values,
       const ScalarInfo& scale, const std::optional<Array>& global_scale)
      : runtime(runtime), common{{}, {}, {}, {}, 0, how.length, value_type(scale)} {
    const bool is_general =
        ((how.seed || how.searches) && runtime.device()) || how.length % kPiece != 0;
    // The kernels have the casts of torch's dtypes built in, so a redefined type goes via float32.
    const bool is_widened = is_general || values.scalar().is_redefined;
    seen = is_widened ? &runtime.scalar<float>() : &values.scalar();
    kernel = is_general ? kernels.general : kernels.by_type[int(value_type(*seen))];
    common.global_scale = global_scale ? global_scale->data : nullptr;
    common.is_random = how.seed.has_value();
    common.seed = how.seed.value_or(0);
  }

  void operator()(const Tile& tile, OperandName values = kValues) const {
    Run run = common;
    run.values = tile.operands[values];
    run.codes = tile.operands[kCodes];
    run.scales = tile.operands[kScales];
    run.zero_points = tile.operands[kZeroPoints];
    run.given_scales = tile.operands[kGivenScales];
    run.given_zero_points = tile.operands[kGivenZeroPoints];
    run.blocks = tile.blocks;
    run.position = tile.position;
    run.streams = tile.streams;
    kernel(run, runtime.device() ? &runtime.device()->queue : nullptr);
  }
};

Pass encoder(const Runtime& runtime, const Codec& codec, const Encoding& how, const Array& src,
             const std::optional<Array>& global_scale) {
  Pass pass(runtime, codec.encode, how, src, how.given_scales.value_or(src).scalar(), global_scale);
  pass.common.rule = scale_rule(codec, how, src.scalar());
  return pass;
}

}  // namespace

bool can_hold_scales(const ScalarInfo& scalar) {
  return visit_value_type(value_type(scalar),
                          [&]<class F>(F) { return scalar.range == range_of<F>(); });
}

ScaleRule scale_rule(const Codec& codec, const Encoding& how, const ScalarInfo& src) {
  const ScaleRounding rounding = how.scale_rounding.value_or(ScaleRounding::Floor);
  // A caller who gives the scales, or picks a rounding other than Floor, wants another library's
  // bits, even where those decode to infinity.
  const bool follows_another =
      codec.has_power_scale && (how.given_scales || rounding != ScaleRounding::Floor);
  return {rounding, how.seed && !how.scale_rounding, follows_another ? INFINITY : last_finite(src),
          how.searches};
}

void find_global_scale(const Runtime& runtime, const Codec& codec, const Array& global_scale,
                       const Array& src) {
  if (src.is_empty()) return clear(runtime, global_scale);
  const ScalarInfo& seen = runtime.scalar<float>();
  Mapping amax(runtime, src.sizes, global_scale, seen);
  amax.add_in_place(src, seen);
  run_fold(runtime, Fold::Amax, amax);

  Mapping quotient(runtime, global_scale, seen);
  quotient.add(global_scale, seen);
  quotient.add(Number(std::complex<double>(codec.global_rule.reach)), seen);
  fused::Rule rule{};
  rule.low = FLT_MIN;  // a subnormal would be too coarse, and could underflow to 0
  rule.high = codec.global_rule.greatest;
  rule.is_power_of_two = codec.global_rule.is_power_of_two;
  run_fused<fused::GlobalScaleOfAmax>(runtime, quotient, rule);
  quotient.finish();
}

void quantize(const Runtime& runtime, const Codec& codec, const Encoding& how, const Encoded& dst,
              const Array& src) {
  if (src.is_empty()) return;
  const Pass encode = encoder(runtime, codec, how, src, dst.global_scale);
  Tiles tiles(runtime, src.sizes, how.length, how.length);
  tiles.read(kValues, src, encode.seen);
  tiles.write(kCodes, dst.codes);
  tiles.write(kScales, dst.scales);
  if (dst.zero_points) tiles.write(kZeroPoints, *dst.zero_points);
  if (how.given_scales) tiles.read(kGivenScales, *how.given_scales);
  if (how.given_zero_points) tiles.read(kGivenZeroPoints, *how.given_zero_points);
  tiles.for_each(/*in_order=*/how.seed.has_value(), std::cref(encode));
}

void dequantize(const Runtime& runtime, const Codec& codec, const Array& dst, const Encoded& src,
                bool global_scale_divides) {
  if (dst.is_empty()) return;
  const int64_t length = dst.sizes.back() / src.scales.sizes.back();
  Pass decode(runtime, codec.decode, {length}, dst, src.scales.scalar(), src.global_scale);
  decode.common.global_scale_divides = global_scale_divides;
  Tiles tiles(runtime, dst.sizes, length,
              std::lcm(length, codec.traits.per_byte * src.codes.stored.width()));
  tiles.write(kValues, dst, decode.seen);
  tiles.read(kCodes, src.codes);
  tiles.read(kScales, src.scales);
  if (src.zero_points) tiles.read(kZeroPoints, *src.zero_points);
  tiles.for_each(/*in_order=*/false, std::cref(decode));
}

void fake_quantize(const Runtime& runtime, const Codec& codec, const Encoding& how,
                   const Array& dst, const Array& src, const std::optional<Array>& global_scale) {
  if (src.is_empty()) return;
  const Pass encode = encoder(runtime, codec, how, src, global_scale);
  const Pass decode(runtime, codec.decode, {how.length}, dst, src.scalar(), global_scale);
  Tiles tiles(runtime, src.sizes, how.length, how.length);
  tiles.read(kValues, src, encode.seen);
  tiles.hold(kCodes, how.length / codec.traits.per_byte);
  tiles.hold(kScales, sizeof(float));  // no scale is wider
  if (codec.traits.has_zero_points) tiles.hold(kZeroPoints, 1);
  tiles.write(kRestored, dst, decode.seen);
  tiles.for_each(/*in_order=*/how.seed.has_value(), [&](const Tile& tile) {
    encode(tile);
    decode(tile, kRestored);
  });
}

}  // namespace typedcopy::blocks

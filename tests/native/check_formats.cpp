// Block formats, against the reference loops, which know nothing of tiles or registers.
#include "block_formats.h"
#include "checks.h"
#include "engine/blocks/calls.h"
#include "engine/blocks/reference.h"
#include "support/tensor.h"
#include "support/test_runtime.h"

#define DECLARE(set, is_supported) \
  namespace typedcopy::cpu::set {  \
  checks::Codecs codecs();         \
  }
#define SKIP(set)
TYPEDCOPY_INSTRUCTION_SETS(DECLARE, SKIP)

namespace typedcopy::checks {
namespace {

using namespace blocks;

Codecs codecs_for(std::string_view isa) {
#define FIND(set, is_supported) \
  if (isa == #set) return cpu::set::codecs();
  TYPEDCOPY_INSTRUCTION_SETS(FIND, SKIP)
  return {};
}

const ScalarInfo& random_value_type() {
  if (one_in(2)) return scalar_for<float>();
  return *std::ranges::find(scalars(), std::string_view("BFloat16"), &ScalarInfo::name);
}

// Like the operands of real callers, this is never a lazy view. Half of the time it is contiguous.
Tensor operand(const ScalarInfo& scalar, const Shape& sizes) {
  Shape strides(sizes.size(), 1);
  for (size_t i = sizes.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * sizes[i];
  if (one_in(2)) strides = random_strides(sizes, 1, /*repeats=*/false);
  return {{&scalar}, sizes, strides, one_in(8)};
}

Value with_bits(const ScalarInfo& scalar, uint32_t bits) {
  Value value{&scalar};
  value.bits.set(bits);
  return value;
}

// The elements in row-major order, without gaps.
std::vector<char> bytes_in(const Tensor& tensor) {
  std::vector<char> all;
  for_each_index(tensor.sizes(), [&](const Index& index) {
    const Value value = tensor[index];
    all.insert(all.end(), value.bits.bytes, value.bits.bytes + tensor.scalar().width);
  });
  return all;
}

// One random tensor in the format B.
template <class B>
class Trial {
 public:
  Trial(const cpu::Machine& machine, const Codec& codec, int64_t most)
      : runtime_(machine, /*trusts_all=*/true), codec_(codec), sizes_(random_shape(most)) {
    global_scale_.set({}, Value::of(global_));
  }

  void check_encoding() {
    Tensor src = operand(type_, sizes_);
    const int64_t hard_one_in = one_in(4) ? 2 : 500;
    src.assign([&](const Index&) {
      return one_in(hard_one_in) ? hard_value(type_) : Value::of(ordinary_number());
    });
    Encoding how{length_};
    if (one_in(2)) how.scale_rounding = ScaleRounding(below(4));
    if (one_in(4)) how.seed = random_word();
    const bool is_given = one_in(4);
    if (is_given) {
      randomize({&given_scales_, &given_zero_points_});
      how.given_scales = given_scales_;
      if (B::traits.has_zero_points) how.given_zero_points = given_zero_points_;
    }
    quantize(runtime_, codec_, how, encoded(), src);
    expect_encoded(src, how);
    if (is_given) return;

    const Tensor dst = operand(type_, sizes_);
    fake_quantize(runtime_, codec_, how, dst, src, encoded().global_scale);
    expect_decoded("fake_quantize", dst, /*divides=*/false);
  }

  void check_decoding() {
    randomize({&codes_, &scales_, &zero_points_});
    const Tensor dst = operand(random_value_type(), sizes_);
    const bool divides = one_in(2);
    dequantize(runtime_, codec_, dst, encoded(), divides);
    expect_decoded("dequantize", dst, divides);
  }

 private:
  static int64_t random_length() {
    constexpr int64_t kLengths[] = {2, 6, 16, 32, 48, 128, 128, 1040, 4112};
    return B::traits.length ? B::traits.length : kLengths[below(std::size(kLengths))];
  }

  static void randomize(std::initializer_list<Tensor*> parts) {
    for (Tensor* part : parts)
      part->assign([&](const Index&) { return with_bits(part->scalar(), random_word()); });
  }

  Shape random_shape(int64_t most) const {
    Shape sizes = random_sizes(most / length_);
    if (sizes.empty() || one_in(8)) sizes.push_back(1);
    sizes.back() *= length_;
    return sizes;
  }

  Tensor part(const ScalarInfo& scalar, int64_t values_for_each) const {
    Shape sizes = sizes_;
    sizes.back() /= values_for_each;
    return operand(scalar, sizes);
  }

  ValueType value_type() const {
    return type_.width == 4 ? ValueType::Float32 : ValueType::BFloat16;
  }

  Encoded encoded() const {
    Encoded parts{codes_, scales_};
    if (B::traits.has_zero_points) parts.zero_points = zero_points_;
    if (B::traits.has_global_scale) parts.global_scale = global_scale_;
    return parts;
  }

  void expect_bytes(const Tensor& got, const char* what, const std::vector<char>& bytes) const {
    const int width = got.scalar().width;
    got.expect(std::string(what) + " of " + codec_.name + " from " + type_.name,
               [&](const Index& index) {
                 Value value{&got.scalar()};
                 std::memcpy(value.bits.bytes, &bytes[index.position * width], width);
                 return value;
               });
  }

  // The whole tensor as the reference loops take it.
  struct Flat {
    std::vector<float> values;
    std::vector<char> codes, scales, zero_points;
    Run run;
  };

  Flat flat() const {
    Flat flat{std::vector<float>(numel(sizes_)),
              bytes_in(codes_),
              bytes_in(scales_),
              bytes_in(zero_points_),
              {}};
    flat.run = {.values = reinterpret_cast<char*>(flat.values.data()),
                .codes = flat.codes.data(),
                .scales = flat.scales.data(),
                .zero_points = flat.zero_points.data(),
                .blocks = numel(sizes_) / length_,
                .length = length_,
                .scale_type = value_type(),
                .global_scale = reinterpret_cast<const char*>(&global_)};
    return flat;
  }

  void expect_encoded(const Tensor& src, const Encoding& how) const {
    Flat want = flat();
    for_each_index(
        sizes_, [&](const Index& index) { want.values[index.position] = src[index].as<float>(); });
    const auto given_scales = bytes_in(given_scales_), given_zeros = bytes_in(given_zero_points_);
    want.run.given_scales = how.given_scales ? given_scales.data() : nullptr;
    want.run.given_zero_points = given_zeros.data();
    want.run.rule = scale_rule(codec_, how, type_);
    want.run.is_random = how.seed.has_value();
    want.run.seed = how.seed.value_or(0);
    for (int64_t i = 0; i < want.run.blocks; ++i) encode_block<B, format::Float32>(want.run, i);
    expect_bytes(codes_, how.seed ? "the random codes" : "the codes", want.codes);
    expect_bytes(scales_, "the scales", want.scales);
    if (B::traits.has_zero_points) expect_bytes(zero_points_, "the zero points", want.zero_points);
  }

  void expect_decoded(const char* what, const Tensor& dst, bool divides) const {
    Flat want = flat();
    want.run.global_scale_divides = divides;
    for (int64_t i = 0; i < want.run.blocks; ++i) decode_block<B>(want.run, i);
    dst.expect(std::string(what) + " of " + codec_.name,
               [&](const Index& index) { return Value::of(want.values[index.position]); });
  }

  const TestRuntime runtime_;
  const Codec& codec_;
  const int64_t length_ = random_length();
  const Shape sizes_;
  const ScalarInfo &type_ = random_value_type(), &byte_ = scalar_for<uint8_t>();
  const float global_ =
      B::traits.has_global_scale ? std::ldexp(0.37f, one_in(4) ? below(270) - 150 : -4) : 1;
  Tensor codes_ = part(byte_, kPerByte<B>), zero_points_ = part(byte_, length_);
  Tensor scales_ = part(B::Scale::bytes == 1 ? byte_ : type_, length_);
  Tensor given_scales_ = part(scales_.scalar(), length_), given_zero_points_ = part(byte_, length_);
  Tensor global_scale_ = Tensor::plain(scalar_for<float>(), {});
};

template <class B>
void check_format(const cpu::Machine& machine, const Codec& codec, int cases) {
  for (int i = 0; i < cases / 16; ++i) {
    const int64_t most = i % 32 == 0 ? 200'000 : 6000;  // several tiles, or several chunks
    Trial<B> trial(machine, codec, most);
    trial.check_encoding();
    trial.check_decoding();
  }
}

}  // namespace

void check_formats(const cpu::Machine& machine, int cases) {
  const Codecs codecs = codecs_for(machine.isa);
  check_format<SmallFloats>(machine, codecs[0], cases);
  check_format<PowerScaled>(machine, codecs[1], cases);
  check_format<Affine>(machine, codecs[2], cases);
}

}  // namespace typedcopy::checks

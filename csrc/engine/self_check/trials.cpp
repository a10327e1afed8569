#include "engine/self_check/trials.h"

#include <algorithm>
#include <cstring>

#include "scalar/hard_values.h"

namespace typedcopy::self_check {
namespace {

constexpr int64_t kAlignment = 256;  // of each sample's memory
constexpr int64_t kOrdinary = 512;   // the elements that Mixed values start with

uint64_t sign_bit(const ScalarInfo& scalar) {
  return uint64_t{1} << ((scalar.kind == Kind::Complex ? scalar.bits / 2 : scalar.bits) - 1);
}

// The bits of a small number, or of one part of a complex one.
uint64_t ordinary_bits(const ScalarInfo& scalar, Values values, uint64_t noise) {
  const Range& range = scalar.range;
  const bool is_negative = values == Values::Mixed && range.is_signed && noise >> 63;
  if (scalar.kind == Kind::Bool) return noise & 1;
  if (scalar.kind == Kind::Opaque) return noise;
  if (scalar.kind == Kind::Integer) {
    const uint64_t magnitude = 1 + noise % (values == Values::Mixed ? 100 : 7);
    return is_negative ? 0 - magnitude : magnitude;
  }
  const int bits = range.mantissa_bits;
  const int digits = values == Values::Mixed ? bits : std::min(bits, 2);
  const uint64_t exponent = std::max(range.bias, 1) + noise % 3;
  const uint64_t mantissa = (noise >> 8) % (uint64_t{1} << digits) << (bits - digits);
  const uint64_t sign = is_negative ? sign_bit(scalar) : 0;
  return sign | std::min(exponent << bits | mantissa, range.largest_code);
}

bool is_nan(uint64_t bits, const ScalarInfo& scalar) {
  const Range& range = scalar.range;
  const uint64_t sign = range.is_signed ? sign_bit(scalar) : 0;
  return (bits & ~sign) > range.largest_code + (range.has_infinity ? 1 : 0);
}

bool agree(uint64_t a, uint64_t b, const ScalarInfo& scalar, Agreement agreement) {
  if (a == b) return true;
  if (scalar.kind != Kind::Float && scalar.kind != Kind::Complex) return false;
  if (is_nan(a, scalar) && is_nan(b, scalar)) return true;
  const uint64_t near = uint64_t{1} << std::max(scalar.range.mantissa_bits - 6, 0);
  return agreement == Agreement::Mostly && std::max(a, b) - std::min(a, b) <= near;
}

// Where a sample lies in the memory of its trial.
struct Placed {
  const Sample& sample;
  std::vector<int64_t> strides = sample.strides;
  int64_t start;                      // in bytes
  int64_t count = sample.offset + 1;  // of the elements that it spans

  Placed(const Sample& sample, int64_t start) : sample(sample), start(start) {
    for (size_t i = strides.size(); i < sample.sizes.size(); ++i)
      strides.push_back(numel(Sizes(sample.sizes).subspan(i + 1)));
    for (size_t i = 0; i < strides.size(); ++i) count += (sample.sizes[i] - 1) * strides[i];
  }

  int64_t end() const { return start + count * sample.stored.width(); }

  Array in(char* memory) const {
    char* const data = memory + start + sample.offset * sample.stored.width();
    return {data, sample.stored, sample.sizes, strides};
  }

  bool is_alike_in(const char* want, const char* got, Agreement agreement) const {
    const ScalarInfo& scalar = *sample.stored.scalar;
    const int width = std::min(alignment_of(scalar), 8);
    int64_t wrong = 0;
    for (int64_t at = start; at < end(); at += width) {
      uint64_t a = 0, b = 0;
      std::memcpy(&a, want + at, width);
      std::memcpy(&b, got + at, width);
      if (!agree(a, b, scalar, agreement)) ++wrong;
    }
    return wrong <= (agreement == Agreement::Mostly ? (end() - start) / width / 2 : 0);
  }
};

}  // namespace

const ScalarInfo* Trials::find(std::string_view dtype) const {
  const auto found = std::ranges::find(scalars, dtype, &ScalarInfo::dtype);
  return found == scalars.end() ? nullptr : &*found;
}

// A sample that has too little room for all the hard values gets others of them each time.
void Trials::fill(char* data, int64_t count, const Sample& sample) {
  const ScalarInfo& scalar = *sample.stored.scalar;
  const int part = std::min(alignment_of(scalar), 8);
  const bool is_mixed = sample.values == Values::Mixed && scalar.kind != Kind::Opaque;
  const int64_t ordinary = is_mixed ? std::min(count / 2, kOrdinary) : count;
  for (int64_t at = 0; at < ordinary * scalar.width; at += part) {
    const uint64_t bits = ordinary_bits(scalar, sample.values, random_());
    std::memcpy(data + at, &bits, part);
  }
  if (!is_mixed) return;
  std::vector<char>& hard = hard_values_[scalar.id];
  if (hard.empty()) hard = hard_values(scalar, scalars);
  const int64_t first = uint32_t(random_());
  for (int64_t i = ordinary; i < count; ++i) {
    const int64_t at = (first + i) * scalar.width % hard.size();
    std::memcpy(data + i * scalar.width, &hard[at], scalar.width);
  }
}

void Trials::run(const std::string& what, const std::vector<Sample>& samples, const Work& work,
                 Agreement agreement) {
  std::vector<Placed> placed;
  int64_t bytes = 0;
  for (const Sample& sample : samples)
    bytes = ceil_div(placed.emplace_back(sample, bytes).end(), kAlignment) * kAlignment;
  const auto run_in = [&](const Runtime& runtime, char* memory) {
    std::vector<Array> arrays;
    for (const Placed& each : placed) arrays.push_back(each.in(memory));
    work(runtime, arrays);
  };

  std::vector<char> before(bytes);
  for (const Placed& each : placed) fill(&before[each.start], each.count, each.sample);
  const Memory want = host_.allocate(bytes);
  std::memcpy(want.get(), before.data(), bytes);
  try {
    run_in(host_, want.get());
  } catch (const std::exception&) {
    return;
  }

  const Memory there = device_.allocate(bytes);
  const auto& [primitives, queue] = *device_.device();
  std::vector<char> got(bytes);
  primitives.upload(there.get(), before.data(), bytes, queue);
  device_.download(got.data(), there.get(), 1);  // waits, as an upload of pageable memory demands
  run_in(device_, there.get());
  device_.download(got.data(), there.get(), bytes);
  for (const Placed& each : placed) {
    if (!each.is_alike_in(want.get(), got.data(), agreement))
      throw Mismatch(what + " gives other values on the device than on the CPU");
  }
}

}  // namespace typedcopy::self_check

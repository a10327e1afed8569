#include "scalar/hard_values.h"

#include <cstring>
#include <set>

#include "scalar/range.h"

namespace typedcopy {
namespace {

using Words = std::vector<uint64_t>;

// Hard mantissas of `bits` bits: the extremes, and those on or beside a tie when they are rounded
// to each float in `others`.
std::set<uint64_t> fractions(int bits, std::span<const ScalarInfo> others) {
  const uint64_t all = (uint64_t{1} << bits) - 1;
  std::set<uint64_t> found{0, 1 & all, all};
  for (const ScalarInfo& other : others) {
    if (other.kind != Kind::Float || other.range.mantissa_bits >= bits) continue;
    const uint64_t half = uint64_t{1} << (bits - other.range.mantissa_bits - 1);
    // The ties after an even and an odd digit, and the last two ties, where overflow may begin.
    for (const uint64_t tie : {half, 3 * half, 0 - 3 * half, 0 - half}) {
      for (const uint64_t value : {tie - 1, tie, tie + 1}) found.insert(value & all);
    }
  }
  return found;
}

// The powers of two at which some type's range ends, or its subnormals begin.
std::set<int> exponents(std::span<const ScalarInfo> others) {
  std::set<int> found{-1, 0, 1};
  for (const ScalarInfo& other : others) {
    if (other.kind == Kind::Integer) found.insert(value_bits(other) - 1);
    if (other.kind != Kind::Float) continue;
    const Range& range = other.range;
    const int top = largest_exponent(range);
    const int least = 1 - range.bias - range.mantissa_bits;
    found.insert({least - 2, least - 1, least, -range.bias, top, top + 1});
  }
  return found;
}

Words hard_floats(const Range& range, int width, std::span<const ScalarInfo> others) {
  const int top = range.largest_code >> range.mantissa_bits;
  std::set<int> fields{0, top + range.has_infinity};
  for (const int exponent : exponents(others)) {
    if (exponent + range.bias > 0 && exponent + range.bias <= top)
      fields.insert(exponent + range.bias);
  }
  const uint64_t sign = uint64_t(range.is_signed) << (8 * width - 1);
  Words words;
  const std::set<uint64_t> mantissas = fractions(range.mantissa_bits, others);
  for (const int field : fields) {
    const uint64_t power = uint64_t(field) << range.mantissa_bits;
    words.insert(words.end(), {power, power | sign});
    for (const uint64_t mantissa : mantissas) {
      words.push_back(power | mantissa | (words.size() % 3 ? 0 : sign));
    }
  }
  return words;
}

Words hard_integers(int width, std::span<const ScalarInfo> others) {
  Words words{0};
  for (const int exponent : exponents(others)) {
    if (exponent < 0 || exponent >= 8 * width) continue;
    for (const uint64_t fraction : fractions(exponent, others)) {
      const uint64_t value = uint64_t{1} << exponent | fraction;
      words.insert(words.end(), {value, 0 - value});
    }
  }
  return words;
}

}  // namespace

std::vector<char> hard_values(const ScalarInfo& scalar, std::span<const ScalarInfo> others) {
  const int width = alignment_of(scalar);
  Words words;
  if (width == 1) {
    words.resize(256);
    for (int i = 0; i < 256; ++i) words[i] = scalar.kind == Kind::Bool ? i % 2 : i;
  } else if (scalar.kind == Kind::Float || scalar.kind == Kind::Complex) {
    words = hard_floats(scalar.range, width, others);
  } else {
    words = hard_integers(width, others);
  }
  // The copies assume little-endian words. Imaginary parts are the same words in reverse order.
  std::vector<char> bytes(words.size() * scalar.width);
  for (size_t i = 0; i < words.size(); ++i) {
    char* const element = &bytes[i * scalar.width];
    std::memcpy(element, &words[i], width);
    if (scalar.kind == Kind::Complex) std::memcpy(element + width, &words.rbegin()[i], width);
  }
  return bytes;
}

}  // namespace typedcopy

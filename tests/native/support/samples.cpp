#include "samples.h"

#include <cmath>
#include <cstring>
#include <random>

#include "engine/map/scale_grid.h"
#include "scalar/hard_values.h"

namespace typedcopy::checks {

static std::mt19937_64 generator;

void restart_samples() { generator.seed(); }

uint64_t random_word() { return generator(); }

Shape random_order(int64_t count) {
  Shape order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[below(i + 1)]);
  return order;
}

const ScalarInfo& random_scalar() { return scalars()[below(scalars().size())]; }

const ScalarInfo& random_scalar(bool (*is_wanted)(const ScalarInfo&)) {
  const ScalarInfo& scalar = random_scalar();
  return is_wanted(scalar) ? scalar : random_scalar(is_wanted);
}

StoredType random_stored_type(const ScalarInfo& scalar) {
  return {&scalar, scalar.negatable && one_in(8), scalar.kind == Kind::Complex && one_in(4)};
}

TorchCastRules random_cast_rules() { return {one_in(2), one_in(2), one_in(2)}; }

Bytes values(const ScalarInfo& scalar, int64_t count) {
  const int lane = scalar.kind == Kind::Complex ? scalar.width / 2 : scalar.width;
  Bytes bytes(count * scalar.width);
  for (int64_t i = 0; i < int64_t(bytes.size()) / lane; ++i) {
    uint64_t bits = lane <= 2 ? i * 40503 : random_word();
    if (const int stretch = i / 256 % 4; lane > 2 && stretch < 3) {
      const int64_t few = below(8193) - 4096;
      const int shift = stretch == 0 ? 0 : below(8 * lane - 12);
      const double real = std::ldexp(few, stretch == 0   ? -below(30)
                                          : stretch == 1 ? shift
                                                         : below(320) - 170);
      bits = scalar.kind == Kind::Integer ? uint64_t(few) << shift
             : lane == 4                  ? __builtin_bit_cast(uint32_t, float(real))
                                          : __builtin_bit_cast(uint64_t, real);
      if (stretch > 0) bits += below(3) - 1;
    }
    std::memcpy(&bytes[i * lane], &bits, lane);
  }
  return bytes;
}

Bytes every_short() {
  Bytes bytes(2 << 16);
  for (int i = 0; i < 1 << 16; ++i) std::memcpy(&bytes[2 * i], &i, 2);
  return bytes;
}

double ordinary_number() {
  const int bits = one_in(2) ? 7 : 40;
  const int64_t units = below(int64_t{2} << bits) - (int64_t{1} << bits);
  return std::ldexp(units, 6 - bits - below(8));
}

Value random_value(const ScalarInfo& scalar, const Bytes& pool) {
  return Value::load(&pool[below(pool.size() / scalar.width) * scalar.width], {&scalar});
}

Value hard_value(const ScalarInfo& scalar) {
  static std::vector<Bytes> pools(scalars().size());
  Bytes& pool = pools[scalar.id];
  if (pool.empty()) {
    pool = hard_values(scalar, scalars());
    for (const char byte : values(scalar, 1024)) pool.push_back(byte);
  }
  return random_value(scalar, pool);
}

Shape random_sizes(int64_t most) {
  constexpr int64_t kSizes[] = {2,  2,  3,  3,  4,  5,   7,   8,   9,   12,  15,  16,   17,   31,
                                32, 33, 64, 65, 70, 127, 128, 130, 256, 300, 520, 1024, 1100, 9000};
  Shape sizes;
  int64_t numel = 1;
  for (int64_t rank = 1 + below(2) + below(4); rank > 0; --rank) {
    const int64_t size = kSizes[below(std::size(kSizes))];
    if (numel * size > most) continue;
    sizes.push_back(size);
    numel *= size;
  }
  return sizes;
}

Shape random_shape(int64_t most) {
  if (one_in(20)) return {};
  Shape sizes = random_sizes(most);
  while (one_in(4)) sizes.insert(sizes.begin() + below(sizes.size() + 1), one_in(8) ? 0 : 1);
  return sizes;
}

Shape random_broadcast(Sizes sizes) {
  Shape result(sizes.begin() + (one_in(3) ? below(sizes.size() + 1) : 0), sizes.end());
  for (int64_t& size : result) size = one_in(2) ? 1 : size;
  return result;
}

Shape random_strides(Sizes sizes, int width, bool repeats) {
  Shape strides(sizes.size());
  int64_t extent = width;
  for (const int64_t i : random_order(sizes.size())) {
    if (repeats && one_in(8)) continue;
    strides[i] = extent * (one_in(7) && extent <= (1 << 18) ? 2 + below(4) : 1);
    extent = strides[i] * (sizes[i] + one_in(5));
  }
  return strides;
}

Shape random_lengths(Sizes sizes) {
  Shape lengths;
  for (const int64_t size : sizes) {
    const int64_t choices[] = {kWholeDimension, 1, 2 + below(6), 32, 1 + below(size + 2)};
    lengths.push_back(choices[below(std::size(choices))]);
  }
  return lengths;
}

}  // namespace typedcopy::checks

// Seeded values and layouts, and the scalar conversions to compare with.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "engine/cpu/run.h"
#include "formats/cast.h"
#include "scalars.h"

using namespace typedcopy;

namespace {

using Reference = void (*)(char* dst, const char* src, const Cast& cast);
using Bytes = std::vector<char>;

std::vector<ScalarInfo> scalars;
std::vector<std::vector<Reference>> references;  // [dst][src]
std::mt19937_64 random_bits(1);

int64_t below(int64_t n) { return random_bits() % n; }

template <class To, class From>
void reference(char* dst, const char* src, const Cast& cast) {
  Storage<From> x;
  std::memcpy(&x, src, sizeof x);
  x = with_signs<From>(x, cast.src.negated, cast.src.conjugated);
  auto y = cast_one<To, From>(x, cast.habits);
  y = with_signs<To>(y, cast.dst.negated, cast.dst.conjugated);
  std::memcpy(dst, &y, sizeof y);
}

template <class Dst, class Src>
Reference reference_for() {
  if constexpr (Casts<Dst, Src>) return reference<typename Dst::Format, typename Src::Format>;
  return nullptr;
}

template <class... S>
void enumerate(List<S...>) {
  const auto row = []<class Dst>(Dst) {
    return std::vector<Reference>{reference_for<Dst, S>()...};
  };
  scalars = {describe<S>("", "", false)...};
  references = {row(S{})...};
}

// Every pattern of a short type. For the others, stretches of small numbers, of numbers with few
// bits (which land on ties) and of noise, since a batch picks its way by its worst value.
Bytes values(const ScalarInfo& scalar, int64_t count) {
  const int lane = scalar.kind == Kind::Complex ? scalar.width / 2 : scalar.width;
  Bytes bytes(count * scalar.width);
  for (int64_t i = 0; i < int64_t(bytes.size()) / lane; ++i) {
    uint64_t bits = lane <= 2 ? i * 40503 : random_bits();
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

std::vector<int64_t> random_strides(const std::vector<int64_t>& sizes, int width, bool repeats) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random_bits);
  std::vector<int64_t> strides(sizes.size());
  int64_t extent = width;
  for (const int i : order) {
    if (repeats && below(8) == 0) continue;
    strides[i] = extent * (below(7) || extent > (1 << 18) ? 1 : 2 + below(4));
    extent = strides[i] * (sizes[i] + (below(5) == 0));
  }
  return strides;
}

Element random_element(const ScalarInfo& scalar) {
  return {&scalar, scalar.negatable && below(8) == 0,
          scalar.kind == Kind::Complex && below(4) == 0};
}

Habits random_habits() { return {below(2) == 0, below(2) == 0, below(2) == 0}; }

std::vector<int64_t> random_sizes(int64_t most) {
  constexpr int64_t kSizes[] = {2,  2,  3,  3,  4,  5,   7,   8,   9,   12,  15,  16,   17,   31,
                                32, 33, 64, 65, 70, 127, 128, 130, 256, 300, 520, 1024, 1100, 9000};
  std::vector<int64_t> sizes;
  for (int64_t rank = 1 + below(2) + below(4), numel = 1; rank > 0; --rank) {
    const int64_t size = kSizes[below(std::size(kSizes))];
    if (numel * size <= most) numel *= sizes.emplace_back(size);
  }
  return sizes;
}

}  // namespace

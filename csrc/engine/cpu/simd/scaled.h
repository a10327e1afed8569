// Fused casts that never leave the registers, for the common case: floats and bytes, with one
// scale for each row of the strip. The bits are those of the functions in formats/fused.h.
#pragma once

#include "engine/cpu/simd/batch_cast.h"
#include "engine/cpu/simd/product_table.h"
#include "engine/cpu/strip.h"
#include "formats/fused.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

inline constexpr int kScaledBatch = kVectorBytes;

TYPEDCOPY_INLINE Floats row_value(const Strip::Side& side, int64_t row) {
  return as<float>(splat(load<float>(side.data + row * side.stride.row)));
}

struct Bounds {
  Floats low, high;

  TYPEDCOPY_INLINE explicit Bounds(const fused::Rule& rule)
      : low(as<float>(splat<float>(rule.low))), high(as<float>(splat<float>(rule.high))) {}
};

// `step` casts one batch. The end of a row goes through a buffer, since dst may be src.
template <class To, class From, class Step>
TYPEDCOPY_INLINE void step_through(const Strip& strip, int64_t row, Step step) {
  char* const dst = strip.operands[fused::kDst].data + row * strip.operands[fused::kDst].stride.row;
  const char* const src =
      strip.operands[fused::kSrc].data + row * strip.operands[fused::kSrc].stride.row;
  const int64_t rest = strip.cols % kScaledBatch, whole = strip.cols - rest;
  for (int64_t at = 0; at < whole; at += kScaledBatch) {
    store_batch(dst + at * To::bytes, step(src + at * From::bytes));
  }
  if (rest == 0) return;
  char padded[kScaledBatch * 4] = {};
  __builtin_memcpy(padded, src + whole * From::bytes, rest * From::bytes);
  store_batch(padded, step(padded));
  __builtin_memcpy(dst + whole * To::bytes, padded, rest * To::bytes);
}

template <class From>
TYPEDCOPY_INLINE auto load_floats(const char* from) {
  return load_and_cast<format::Float32, From, kScaledBatch>(from, {});
}

// False if the row has to be done again, in the ordinary way.
template <class To, class From>
TYPEDCOPY_INLINE bool scale_by_table(const Strip& strip, int64_t row, Floats scale, Floats bias) {
  if (Words(bias)[0] != kSign32 || !ProductTable<From>::serves(scale[0])) return false;
  ProductTable<From> table(scale);
  step_through<To, From>(strip, row, [&](const char* from) { return table(from); });
  return table.met_only_finite();
}

// fused::Scale<float, Round::Later>
template <class To, class From, bool Clamps>
[[gnu::flatten]] void scale_strip(const Strip& shared) {
  const Strip strip = shared;  // a store through char* could change anything that is not a local
  const Bounds bounds(strip.parameters->get<fused::Rule>());
  for (int64_t row = 0; row < strip.rows; ++row) {
    const Floats scale = row_value(strip.operands[fused::kScale], row),
                 bias = row_value(strip.operands[fused::kBias], row);
    if constexpr (ScalesByTable<To, From>) {
      if (scale_by_table<To, From>(strip, row, scale, bias)) continue;
    }
    step_through<To, From>(strip, row, [&](const char* from) {
      const auto y = each<float>(load_floats<From>(from), [&](Floats x) {
        return Clamps ? fused::clamp(x * scale + bias, bounds.low, bounds.high) : x * scale + bias;
      });
      return cast<To, format::Float32>(y, strip.habits);
    });
  }
}

// fused::Divide<float>, which rounds to nearest for an integer
template <class To, class From>
[[gnu::flatten]] void divide_strip(const Strip& shared) {
  const Strip strip = shared;
  const Bounds bounds(strip.parameters->get<fused::Rule>());
  for (int64_t row = 0; row < strip.rows; ++row) {
    Floats scale = row_value(strip.operands[fused::kScale], row);
    scale = scale == 0 ? Floats{} + INFINITY : scale;
    step_through<To, From>(strip, row, [&](const char* from) {
      const auto y = each<float>(load_floats<From>(from), [&](Floats x) {
        x = fused::clamp(x / scale, bounds.low, bounds.high);
        return IsInteger<To> ? x + 0x1.8p23f - 0x1.8p23f : x;
      });
      return cast<To, format::Float32>(y, strip.habits);
    });
  }
}

template <class F>
concept IsWideSide = IsFloat<F> && (F::bits == 16 || F::bits == 32);
template <class F>
concept IsByteSide = F::bits == 8 && (IsInteger<F> || F::has_sign_bit);

template <class To, class From>
constexpr ScaledKernels scaled_kernels() {
  ScaledKernels kernels{};
  if constexpr (IsWideSide<To> && (IsWideSide<From> || IsByteSide<From>)) {
    kernels.scale = scale_strip<To, From, false>;
  }
  if constexpr (IsWideSide<From> && (IsWideSide<To> || IsByteSide<To>)) {
    kernels.scale_and_clamp = scale_strip<To, From, true>;
  }
  if constexpr (IsWideSide<From> && IsByteSide<To> && IsSigned<To>)
    kernels.divide = divide_strip<To, From>;
  return kernels;
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

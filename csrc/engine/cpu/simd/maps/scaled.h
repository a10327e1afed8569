// Fused casts that never leave the registers, for the common case: floats and bytes, with one
// scale for each row of the strip. The bits are those of the functions in scalar/fused.h.
#pragma once

#include "engine/cpu/simd/casts/batch_cast.h"
#include "engine/cpu/simd/maps/product_table.h"
#include "engine/cpu/simd/maps/scaled_batches.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

struct Bounds {
  Floats low, high;

  TYPEDCOPY_INLINE explicit Bounds(const fused::Rule& rule)
      : low(as<float>(splat<float>(rule.low))), high(as<float>(splat<float>(rule.high))) {}

  TYPEDCOPY_INLINE Floats operator()(Floats x) const { return fused::clamp(x, low, high); }
};

template <class From>
TYPEDCOPY_INLINE Batch<4> load_floats(const char* from) {
  return load_and_cast<format::Float32, From, kScaledBatch>(from, {});
}

// Applies f to each register, with the number of its piece.
template <class F>
TYPEDCOPY_INLINE Batch<4> each_piece(Batch<4> x, F f) {
  TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) x.part[i] =
      Register(f(Floats(x.part[i]), i * kPieces / 4));
  return x;
}

// Returns the first row for which its table failed, or else the number of rows.
template <class To, class From>
[[gnu::flatten, gnu::noinline]] int64_t scale_by_tables(const Batches& shared, int64_t row) {
  const Batches batches = shared;  // a store through char* could change whatever is not a local
  ProductTable<From> next(batches.scale.of_batch(row));
  for (; row < batches.rows; ++row) {
    // Making a table is one long chain of steps, so it starts a row ahead.
    ProductTable<From> table = next;
    next = ProductTable<From>(batches.scale.of_batch(min(row + 1, batches.rows - 1)));
    for_each_batch<To, From>(batches, row,
                             [&](const char* from) { return table(load<Bytes>(from)); });
    if (!table.was_right()) break;
  }
  return row;
}

template <class To, class From, bool Clamps, bool Adds = true>
[[gnu::flatten, gnu::noinline]] void scale_rows(const Strip& strip, const Batches& shared,
                                                int64_t row, int64_t end) {
  const Batches batches = shared;
  const TorchCastRules cast_rules = strip.cast_rules;
  const Bounds bounds(strip.parameters->get<fused::Rule>());
  for (; row < end; ++row) {
    Floats scale[kPieces], bias[kPieces];
    TYPEDCOPY_UNROLL for (int piece = 0; piece < kPieces; ++piece) {
      scale[piece] = batches.scale.of(row, piece);
      bias[piece] = batches.bias.of(row, piece);
    }
    for_each_batch<To, From>(batches, row, [&](const char* from) {
      const auto y = each_piece(load_floats<From>(from), [&](Floats x, int i) {
        x = Adds ? x * scale[i] + bias[i] : x * scale[i];
        return Clamps ? bounds(x) : x;
      });
      return cast<To, format::Float32>(y, cast_rules);
    });
  }
}

// Scales elements of one byte and adds no bias, as `dequantize` does.
template <class To, class From>
TYPEDCOPY_INLINE void scale_bytes(const Strip& strip, const Batches& batches) {
  if constexpr (ScalesByTable<To, From>) {
    // Scales of 0 tend to come together, so after a table fails, a few rows go by arithmetic.
    constexpr int64_t kAfterFailure = 16;
    for (int64_t row = 0; row < batches.rows;) {
      row = scale_by_tables<To, From>(batches, row);
      const int64_t end = min(row + kAfterFailure, batches.rows);
      scale_rows<To, From, false>(strip, batches, row, end);
      row = end;
    }
  } else {
    scale_rows<To, From, false, /*Adds=*/false>(strip, batches, 0, batches.rows);
  }
}

// Computes fused::Scale<float, Round::Later>.
template <class To, class From, bool Clamps>
void scale_batches(const Strip& strip, const Batches& batches) {
  if constexpr (From::bytes == 1 && !Clamps) {
    const bool adds_nothing =
        batches.bias.pitch == 0 && load<uint32_t>(batches.bias.data) == kSign32;
    if (adds_nothing) return scale_bytes<To, From>(strip, batches);
  }
  scale_rows<To, From, Clamps>(strip, batches, 0, batches.rows);
}

TYPEDCOPY_INLINE Floats divisor(Floats scale) { return scale == 0 ? Floats{} + INFINITY : scale; }

// A quotient within its bounds, and rounded to nearest for an integer.
template <class To>
TYPEDCOPY_INLINE Floats settled(Floats x, const Bounds& bounds) {
  return IsInteger<To> ? bounds(x) + 0x1.8p23f - 0x1.8p23f : bounds(x);
}

// Computes fused::Divide<float>.
template <class To, class From>
[[gnu::flatten]] void divide_batches(const Strip& strip, const Batches& shared) {
  const Batches batches = shared;
  const TorchCastRules cast_rules = strip.cast_rules;
  const Bounds bounds(strip.parameters->get<fused::Rule>());
  for (int64_t row = 0; row < batches.rows; ++row) {
    Floats scale[kPieces];
    TYPEDCOPY_UNROLL for (int piece = 0; piece < kPieces; ++piece) {
      scale[piece] = divisor(batches.scale.of(row, piece));
    }
    for_each_batch<To, From>(batches, row, [&](const char* from) {
      const auto y = each_piece(load_floats<From>(from),
                                [&](Floats x, int i) { return settled<To>(x / scale[i], bounds); });
      return cast<To, format::Float32>(y, cast_rules);
    });
  }
}

template <class To, class From, bool Clamps>
void scale_strip(const Strip& strip) {
  Batcher{scale_batches<To, From, Clamps>, strip, To::bytes, From::bytes, /*has_bias=*/true}.run();
}

template <class To, class From>
void divide_strip(const Strip& strip) {
  Batcher{divide_batches<To, From>, strip, To::bytes, From::bytes, /*has_bias=*/false}.run();
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// The move that serves any strides: one element at a time.
#pragma once

#include "engine/cpu/simd/moves/runs.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// General registers have more ports to store from than vector registers do.
template <int Width>
using Held = std::conditional_t<Width <= 8, Word<Width>, Vector<char, Width>>;

// Moves one long row. Element by element, too few lines are in flight to keep memory busy, so a
// side that has gaps is prefetched.
template <int Width>
[[gnu::noinline]] void move_spaced(char* dst, int64_t dst_step, const char* src, int64_t src_step,
                                   int64_t count) {
  constexpr int kLead = 256;
  constexpr int kUnroll = Width <= 4 ? 8 : 4;
  const auto in_batches = [&](auto move_batch) TYPEDCOPY_LAMBDA {
    for (; count >= kUnroll; count -= kUnroll) {
      move_batch();
      dst += kUnroll * dst_step;
      src += kUnroll * src_step;
    }
  };
  if (Width <= 4 && src_step == Width) {  // one load serves several stores
    in_batches([&]() TYPEDCOPY_LAMBDA {
      prefetch(uintptr_t(dst) + kLead * dst_step);
      TYPEDCOPY_UNROLL for (int at = 0; at < kUnroll * Width; at += 8) {
        const auto word = load<uint64_t>(src + at);
        TYPEDCOPY_UNROLL for (int i = 0; i < 8; i += Width)
            store(dst + (at + i) / Width * dst_step, Word<Width>(word >> 8 * i));
      }
    });
  } else {
    in_batches([&]() TYPEDCOPY_LAMBDA {
      prefetch(uintptr_t(src_step > Width ? src + kLead * src_step : dst + kLead * dst_step));
      TYPEDCOPY_UNROLL for (int i = 0; i < kUnroll; ++i)
          store(dst + i * dst_step, load<Held<Width>>(src + i * src_step));
    });
  }
  for (int i = 0; i < count; ++i) move<Width>(dst + i * dst_step, src + i * src_step);
}

template <int Width>
void strided(const Tile& tile) {
  const Tile t = tile.cols < min<int64_t>(tile.rows, 8) ? flipped(tile) : tile;
  if (t.cols >= 256 && t.dst_stride.col != kListed && t.src_stride.col != kListed) {
    return for_each_row(t, [&](char* dst, const char* src) TYPEDCOPY_LAMBDA {
      move_spaced<Width>(dst, t.dst_stride.col, src, t.src_stride.col, t.cols);
    });
  }
  const int64_t* const listed_dst = t.extras->dst_offsets;
  const int64_t* const listed_src = t.extras->src_offsets;
  with_offsets(t.dst_stride.col, listed_dst, [&](auto to) TYPEDCOPY_LAMBDA {
    with_offsets(t.src_stride.col, listed_src, [&](auto from) TYPEDCOPY_LAMBDA {
      for (int64_t r = 0; r < t.rows; ++r) {
        char* const dst = t.dst + offset_of(r, t.dst_stride.row, listed_dst);
        const char* const src = t.src + offset_of(r, t.src_stride.row, listed_src);
        int64_t c = 0;
        for (; c + 4 <= t.cols; c += 4) {
          Vector<char, Width> values[4];
          TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) values[i] =
              load<Vector<char, Width>>(src + from(c + i));
          TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) store(dst + to(c + i), values[i]);
        }
        for (; c < t.cols; ++c) move<Width>(dst + to(c), src + from(c));
      }
    });
  });
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

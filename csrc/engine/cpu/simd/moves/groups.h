// Transposes in which one dimension is short: a few planes to and from interleaved groups.
#pragma once

#include "engine/cpu/simd/moves/transpose.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// One side has groups of `Size` adjacent elements, and the other has a plane for each member. They
// are moved kAtOnce groups at a time, in a deck with kRounds registers for each plane.
template <int Width, int Size>
struct Groups {
  // A riffle needs an even number of registers.
  static constexpr int kRounds = LoadsGroups<Width, Size> ? 1 : 1 + Size % 2;
  static constexpr int kCount = kRounds * Size;
  static constexpr int kPerSlot = kRounds * 16 / Width;
  static constexpr int kAtOnce = kSlots * kPerSlot;
  static constexpr int kSlotStride = 16 * Size;

  // Where register i starts among the groups.
  static constexpr int offset(int i) { return i / Size * Size * kVectorBytes + i % Size * 16; }

  TYPEDCOPY_INLINE static void read(Register (&deck)[kCount], const char* groups) {
    if constexpr (LoadsGroups<Width, Size>) {
      load_groups<Width>(deck, groups);
    } else {
      TYPEDCOPY_UNROLL for (int i = 0; i < kCount; ++i) deck[i] =
          load_slots(groups + offset(i), kSlotStride);
      transpose_deck<Width, kPerSlot, Size>(deck);
    }
  }

  TYPEDCOPY_INLINE static void write(char* groups, Register (&deck)[kCount]) {
    if constexpr (LoadsGroups<Width, Size>) {
      store_groups<Width>(groups, deck);
    } else {
      transpose_deck<Width, Size, kPerSlot>(deck);
      TYPEDCOPY_UNROLL for (int i = 0; i < kCount; ++i)
          store_slots(groups + offset(i), kSlotStride, deck[i]);
    }
  }
};

template <int Width, int Size>
void interleave(const Tile& tile) {
  using G = Groups<Width, Size>;
  if (tile.rows < G::kAtOnce) return transpose<Width>(tile);
  const Tile t = tile;
  for (int64_t r = 0; r < t.rows; r += G::kAtOnce) {
    const int64_t row = min(r, t.rows - G::kAtOnce);
    Register deck[G::kCount];
    TYPEDCOPY_UNROLL for (int i = 0; i < G::kCount; ++i) {
      const char* const plane = t.src + i / G::kRounds * t.src_stride.col;
      deck[i] = load(plane + row * Width + i % G::kRounds * kVectorBytes);
    }
    G::write(t.dst + row * Size * Width, deck);
  }
}

// Takes the first `rows` members of each group. A slice with a step takes only one.
template <int Width, int Size>
void deinterleave(const Tile& tile) {
  using G = Groups<Width, Size>;
  // The members that are not taken may lie past the end of the last group's memory.
  const int64_t whole = tile.cols - (tile.rows < Size ? 1 : 0);
  if (whole < G::kAtOnce) return transpose<Width>(tile);
  const Tile t = tile;
  for (int64_t c = 0; c < whole; c += G::kAtOnce) {
    const int64_t col = min(c, whole - G::kAtOnce);
    Register deck[G::kCount];
    G::read(deck, t.src + col * Size * Width);
    TYPEDCOPY_UNROLL for (int i = 0; i < G::kCount; ++i) {
      if (i / G::kRounds >= t.rows) break;
      char* const plane = t.dst + i / G::kRounds * t.dst_stride.row;
      store(plane + col * Width + i % G::kRounds * kVectorBytes, deck[i]);
    }
  }
  if (whole == t.cols) return;
  for (int64_t r = 0; r < t.rows; ++r) {
    move<Width>(t.dst + r * t.dst_stride.row + whole * Width, t.src + (whole * Size + r) * Width);
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

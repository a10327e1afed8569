// Moves that exchange rows and columns, all by one shuffle network.
//
// A riffle, as of a deck of N cards, sends card i to place 2i mod (N - 1). Transposing a matrix
// of R rows sends element i to place R * i mod (N - 1). So log2(R) riffles transpose any matrix
// with a power of two of rows, and as many inverse riffles one with a power of two of columns.
// Each slot of the registers holds a matrix of its own.
#pragma once

#include "engine/cpu/simd/runs.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <int Width, int Rows, int Count, class V>
TYPEDCOPY_INLINE void riffle(V (&deck)[Count]) {
  if constexpr (Rows > 1) {
    V next[Count];
    TYPEDCOPY_UNROLL for (int i = 0; i < Count / 2; ++i) {
      next[2 * i] = zip_slots<Width, 0>(deck[i], deck[i + Count / 2]);
      next[2 * i + 1] = zip_slots<Width, 1>(deck[i], deck[i + Count / 2]);
    }
    TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i) deck[i] = next[i];
    riffle<Width, Rows / 2>(deck);
  }
}

template <int Width, int Cols, int Count>
TYPEDCOPY_INLINE void unriffle(Register (&deck)[Count]) {
  if constexpr (Cols > 1) {
    Register next[Count];
    TYPEDCOPY_UNROLL for (int i = 0; i < Count / 2; ++i) {
      next[i] = unzip_slots<Width, 0>(deck[2 * i], deck[2 * i + 1]);
      next[i + Count / 2] = unzip_slots<Width, 1>(deck[2 * i], deck[2 * i + 1]);
    }
    TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i) deck[i] = next[i];
    unriffle<Width, Cols / 2>(deck);
  }
}

constexpr bool is_power_of_two(int n) { return (n & (n - 1)) == 0; }

// The deck, a matrix of Rows x Cols, becomes one of Cols x Rows.
template <int Width, int Rows, int Cols, int Count>
TYPEDCOPY_INLINE void transpose_deck(Register (&deck)[Count]) {
  // The inverse costs three instructions to the riffle's one, below 32 bits.
  constexpr int kInverseCost = Width < 4 ? Cols * Cols * Cols : Cols;
  if constexpr (is_power_of_two(Rows) && (!is_power_of_two(Cols) || Rows <= kInverseCost)) {
    riffle<Width, Rows>(deck);
  } else {
    unriffle<Width, Cols>(deck);
  }
}

// A block is one slot high and `Bytes` wide. Blocks go along dst's runs or along src's: the side
// that is not followed is visited in pieces, which only the first-level cache makes cheap.
template <int Width, bool FollowsDst = false, int Bytes = (Width < 4 ? kVectorBytes : kCacheLine)>
void transpose(const Tile& tile) {
  using V = Vector<long long, min(Bytes, kVectorBytes)>;
  constexpr int kRows = 16 / Width, kCols = Bytes / Width, kDecks = Bytes / sizeof(V);
  if (tile.rows < kRows || tile.cols < kRows) return strided<Width>(tile);
  if constexpr (Bytes > 16) {
    if (tile.cols < kCols) return transpose<Width, FollowsDst, Bytes / 2>(tile);
  }
  const Tile t = tile;
  Prefetcher prefetcher(t.extras->ahead, (t.rows / kRows) * (t.cols / kCols));
  const int64_t outer = FollowsDst ? t.rows : t.cols, inner = FollowsDst ? t.cols : t.rows;
  constexpr int kOuter = FollowsDst ? kRows : kCols, kInner = FollowsDst ? kCols : kRows;
  for (int64_t i = 0; i < outer; i += kOuter) {
    for (int64_t j = 0; j < inner; j += kInner) {
      const int64_t a = min(i, outer - kOuter), b = min(j, inner - kInner);
      const int64_t row = FollowsDst ? a : b, col = FollowsDst ? b : a;
      const char* src = t.src + col * t.src_stride.col + row * Width;
      char* const dst = t.dst + row * t.dst_stride.row + col * Width;
      prefetcher.step();
      V decks[kDecks][kRows];
      TYPEDCOPY_UNROLL for (int d = 0; d < kDecks; ++d) {
        TYPEDCOPY_UNROLL for (int k = 0; k < kRows; ++k) {
          const int64_t column = d * int(sizeof(V)) / Width + k;
          decks[d][k] = load_slots<V>(src + column * t.src_stride.col, kRows * t.src_stride.col);
        }
        riffle<Width, kRows>(decks[d]);
      }
      TYPEDCOPY_UNROLL for (int k = 0; k < kRows; ++k) {
        TYPEDCOPY_UNROLL for (int d = 0; d < kDecks; ++d) {
          store(dst + k * t.dst_stride.row + d * sizeof(V), decks[d][k]);
        }
      }
    }
  }
}

// Groups of `Size` adjacent elements on one side; on the other, a plane for each member.
template <int Width, int Size>
struct Groups {
  static constexpr int kRounds = 1 + Size % 2;  // a riffle needs an even number of registers
  static constexpr int kCount = kRounds * Size;
  static constexpr int kPerSlot = kRounds * 16 / Width;
  static constexpr int kPerBlock = kSlots * kPerSlot;
  static constexpr int kSlotStride = 16 * Size;

  // Where register i starts among the groups.
  static constexpr int offset(int i) { return i / Size * Size * kVectorBytes + i % Size * 16; }
};

template <int Width, int Size>
void interleave(const Tile& tile) {
  using G = Groups<Width, Size>;
  if (tile.rows < G::kPerBlock) return transpose<Width>(tile);
  const Tile t = tile;
  for (int64_t r = 0; r < t.rows; r += G::kPerBlock) {
    const int64_t row = min(r, t.rows - G::kPerBlock);
    Register deck[G::kCount];
    TYPEDCOPY_UNROLL for (int i = 0; i < G::kCount; ++i) {
      const char* const plane = t.src + i / G::kRounds * t.src_stride.col;
      deck[i] = load(plane + row * Width + i % G::kRounds * kVectorBytes);
    }
    transpose_deck<Width, Size, G::kPerSlot>(deck);
    TYPEDCOPY_UNROLL for (int i = 0; i < G::kCount; ++i) {
      store_slots(t.dst + row * Size * Width + G::offset(i), G::kSlotStride, deck[i]);
    }
  }
}

// Takes the first `rows` members of each group: one of them, for a slice with a step.
template <int Width, int Size>
void deinterleave(const Tile& tile) {
  using G = Groups<Width, Size>;
  // The members that are not taken may lie past the end of the last group's memory.
  const int64_t whole = tile.cols - (tile.rows < Size);
  if (whole < G::kPerBlock) return transpose<Width>(tile);
  const Tile t = tile;
  for (int64_t c = 0; c < whole; c += G::kPerBlock) {
    const int64_t col = min(c, whole - G::kPerBlock);
    Register deck[G::kCount];
    TYPEDCOPY_UNROLL for (int i = 0; i < G::kCount; ++i) {
      deck[i] = load_slots(t.src + col * Size * Width + G::offset(i), G::kSlotStride);
    }
    transpose_deck<Width, G::kPerSlot, Size>(deck);
    TYPEDCOPY_UNROLL for (int i = 0; i < G::kCount; ++i) {
      if (i / G::kRounds >= t.rows) break;
      char* const plane = t.dst + i / G::kRounds * t.dst_stride.row;
      store(plane + col * Width + i % G::kRounds * kVectorBytes, deck[i]);
    }
  }
  for (int64_t r = 0; whole < t.cols && r < t.rows; ++r) {
    move<Width>(t.dst + r * t.dst_stride.row + whole * Width, t.src + (whole * Size + r) * Width);
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

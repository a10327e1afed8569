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

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

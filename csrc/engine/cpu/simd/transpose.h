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

// A register whose slot i is at `at(i)`.
template <class V, class F>
TYPEDCOPY_INLINE V gather_slots(F at) {
  using Pair = Vector<long long, min<int>(sizeof(V), 32)>;
  const auto pair = [&](int i)
                        TYPEDCOPY_LAMBDA { return load_slots<Pair>(at(i), at(i + 1) - at(i)); };
  if constexpr (sizeof(V) == 16) {
    return load<V>(at(0));
  } else if constexpr (sizeof(V) == 32) {
    return pair(0);
  } else {
    return join(pair(0), pair(2));
  }
}

// Where the `Count` rows or columns of a block lie: `from(p, i)(k)` is the address of number i + k.
template <int Count>
struct Even {
  int64_t stride;

  TYPEDCOPY_INLINE Even(int64_t stride, const int64_t*) : stride(stride) {}

  template <class Byte>
  TYPEDCOPY_INLINE auto from(Byte* start, int64_t first) const {
    return [at = start + first * stride, this](int k) TYPEDCOPY_LAMBDA { return at + k * stride; };
  }
};

// The same by a table, which is made if the spacing is even.
template <int Count>
struct Listed {
  int64_t stride;
  const int64_t* table;
  int64_t even[Count];

  TYPEDCOPY_INLINE Listed(int64_t stride, const int64_t* table) : stride(stride), table(table) {
    TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i) even[i] = i * stride;
  }

  template <class Byte>
  TYPEDCOPY_INLINE auto from(Byte* start, int64_t first) const {
    Byte* const at = stride == kListed ? start : start + first * stride;
    const int64_t* const offsets = stride == kListed ? table + first : even;
    return [=](int k) TYPEDCOPY_LAMBDA { return at + offsets[k]; };
  }
};

// A block of a transpose, in registers: one slot high and `Bytes` wide.
template <int Width, int Bytes>
struct Block {
  using V = Vector<long long, min(Bytes, kVectorBytes)>;
  static constexpr int kRows = 16 / Width, kCols = Bytes / Width, kDecks = Bytes / sizeof(V);
  V decks[kDecks][kRows];

  template <class F>
  TYPEDCOPY_INLINE explicit Block(F column) {
    TYPEDCOPY_UNROLL for (int d = 0; d < kDecks; ++d) {
      TYPEDCOPY_UNROLL for (int k = 0; k < kRows; ++k) {
        const int first = d * kCols / kDecks + k;
        decks[d][k] =
            gather_slots<V>([&](int i) TYPEDCOPY_LAMBDA { return column(first + i * kRows); });
      }
      riffle<Width, kRows>(decks[d]);
    }
  }

  template <bool Streams, class F>
  TYPEDCOPY_INLINE void save(F row) const {
    TYPEDCOPY_UNROLL for (int k = 0; k < kRows; ++k) {
      char* const to = row(k);
      TYPEDCOPY_UNROLL for (int d = 0; d < kDecks; ++d) {
        if constexpr (Streams) {
          store_streaming(to + d * sizeof(V), decks[d][k]);
        } else {
          store(to + d * sizeof(V), decks[d][k]);
        }
      }
    }
  }
};

// Blocks go along src's runs or along dst's: the side that is not followed is visited in pieces,
// which only the first-level cache makes cheap. Streaming has neither side there, so it takes two
// lines of each run of src, and then goes on along dst.
enum class Walk { AlongSrc, AlongDst, Streaming };

template <int Width, int Bytes, Walk How, template <int> class Spacing>
[[gnu::noinline]] void transpose_blocks(const Tile& tile) {
  using B = Block<Width, Bytes>;
  if constexpr (Bytes > 16 && How != Walk::Streaming) {
    if (tile.cols < B::kCols) return transpose_blocks<Width, Bytes / 2, How, Spacing>(tile);
  }
  const Tile t = tile;
  const Spacing<B::kCols> columns(t.src_stride.col, t.extras->src_offsets);
  const Spacing<B::kRows> rows(t.dst_stride.row, t.extras->dst_offsets);
  Prefetcher prefetcher(t.extras->ahead, (t.rows / B::kRows) * (t.cols / B::kCols));
  const int64_t band = How == Walk::AlongSrc   ? t.rows
                       : How == Walk::AlongDst ? B::kRows
                                               : 2 * kCacheLine / Width;
  for (int64_t top = 0; top < t.rows; top += band) {
    for (int64_t i = 0; i < t.cols; i += B::kCols) {
      for (int64_t j = 0; j < band && top + j < t.rows; j += B::kRows) {
        const int64_t row = min(top + j, t.rows - B::kRows), col = min(i, t.cols - B::kCols);
        prefetcher.step();
        const B block(columns.from(t.src + row * Width, col));
        block.template save<How == Walk::Streaming>(rows.from(t.dst + col * Width, row));
      }
    }
  }
}

template <int Width, Walk How = Walk::AlongSrc>
void transpose(const Tile& tile) {
  if (min(tile.rows, tile.cols) * Width < 16) return strided<Width>(tile);
  // Of narrow elements, a whole cache line takes more registers than there are.
  constexpr int kBytes = Width < 4 && How != Walk::Streaming ? kVectorBytes : kCacheLine;
  if constexpr (How != Walk::Streaming) {
    if (tile.src_stride.col != kListed && tile.dst_stride.row != kListed)
      return transpose_blocks<Width, kBytes, How, Even>(tile);
  }
  transpose_blocks<Width, kBytes, How, Listed>(tile);
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

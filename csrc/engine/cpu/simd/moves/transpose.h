// Moves that exchange rows and columns, all by one shuffle network.
//
// A riffle, as of a deck of N cards, sends card i to place 2i mod (N - 1). Transposing a matrix of
// R rows sends element i to place R * i mod (N - 1). So log2(R) riffles transpose a matrix if R is
// a power of two, and log2(C) inverse riffles do if its number of columns C is. A deck is an array
// of registers, and each slot of them holds a matrix of its own.
#pragma once

#include "engine/cpu/simd/moves/strided.h"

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
  // For elements below 32 bits, an inverse riffle costs three times as much as a riffle.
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

// The addresses of `Count` evenly spaced rows or columns: `from(p, i)[k]` is that of number i + k.
template <int Count>
struct Even {
  int64_t stride;

  TYPEDCOPY_INLINE Even(int64_t stride, const int64_t*) : stride(stride) {}

  template <class Byte>
  struct Addresses {
    Byte* first;
    int64_t stride;
    TYPEDCOPY_INLINE Byte* operator[](int k) const { return first + k * stride; }
  };

  template <class Byte>
  TYPEDCOPY_INLINE Addresses<Byte> from(Byte* start, int64_t first) const {
    return {start + first * stride, stride};
  }
};

// Like Even, but reads the offsets from a table. For an even stride it makes a table of its own.
template <int Count>
struct Listed {
  int64_t stride;
  const int64_t* table;
  int64_t even[Count];

  TYPEDCOPY_INLINE Listed(int64_t stride, const int64_t* table) : stride(stride), table(table) {
    TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i) even[i] = i * stride;
  }

  // The addresses are copied out, or the compiler would read the table again after every store.
  template <class Byte>
  struct Addresses {
    Byte* all[Count];
    TYPEDCOPY_INLINE Byte* operator[](int k) const { return all[k]; }
  };

  template <class Byte>
  TYPEDCOPY_INLINE Addresses<Byte> from(Byte* start, int64_t first) const {
    Byte* const at = stride == kListed ? start : start + first * stride;
    const int64_t* const offsets = stride == kListed ? table + first : even;
    Addresses<Byte> addresses;
    TYPEDCOPY_UNROLL for (int k = 0; k < Count; ++k) addresses.all[k] = at + offsets[k];
    return addresses;
  }
};

// A register block: the part of a tile that is transposed at once, one slot high and `Bytes` wide.
template <int Width, int Bytes>
struct RegisterBlock {
  using V = Vector<long long, min(Bytes, kVectorBytes)>;
  static constexpr int kRows = 16 / Width, kCols = Bytes / Width;
  static constexpr int kDecks = Bytes / sizeof(V);
  V decks[kDecks][kRows];

  template <class F>
  TYPEDCOPY_INLINE explicit RegisterBlock(F column) {
    TYPEDCOPY_UNROLL for (int d = 0; d < kDecks; ++d) {
      TYPEDCOPY_UNROLL for (int k = 0; k < kRows; ++k) {
        const int first = d * kCols / kDecks + k;
        decks[d][k] =
            gather_slots<V>([&](int i) TYPEDCOPY_LAMBDA { return column(first + i * kRows); });
      }
      riffle<Width, kRows>(decks[d]);
    }
  }

  template <bool Streams, class Addresses>
  TYPEDCOPY_INLINE void save(const Addresses& rows) const {
    TYPEDCOPY_UNROLL for (int k = 0; k < kRows; ++k) {
      char* const to = rows[k];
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

// Register blocks follow either src's runs or dst's. The other side is visited in small pieces,
// which is cheap only in the first-level cache. When streaming, neither side is in that cache, so
// the walk takes two lines of each run of src, and then goes on along dst.
enum class Walk { AlongSrc, AlongDst, Streaming };

template <int Width, int Bytes, Walk How, template <int> class Rows>
[[gnu::noinline]] void transpose_in_registers(const Tile& tile) {
  using B = RegisterBlock<Width, Bytes>;
  if constexpr (Bytes > 16 && How != Walk::Streaming) {
    if (tile.cols < B::kCols) return transpose_in_registers<Width, Bytes / 2, How, Rows>(tile);
  }
  const Tile t = tile;
  // Only a buffer is walked along dst.
  using Columns = std::conditional_t<How == Walk::AlongDst, Even<B::kCols>, Listed<B::kCols>>;
  const Columns columns(t.src_stride.col, t.extras->src_offsets);
  const Rows<B::kRows> rows(t.dst_stride.row, t.extras->dst_offsets);
  const int64_t band = How == Walk::AlongSrc   ? t.rows
                       : How == Walk::AlongDst ? B::kRows
                                               : 2 * kCacheLine / Width;
  const int64_t bands = How == Walk::AlongSrc ? 1 : (t.rows + band - 1) / band;
  Prefetcher prefetcher(t.extras->ahead, bands * (t.cols / B::kCols));
  for (int64_t top = 0; top < t.rows; top += band) {
    const int64_t last = min(top + band, t.rows) - B::kRows;
    for (int64_t i = 0; i < t.cols; i += B::kCols) {
      const int64_t col = min(i, t.cols - B::kCols);
      const auto runs = columns.from(t.src, col);
      prefetcher.step();
      for (int64_t row = min(top, last);; row = min(row + B::kRows, last)) {
        const B block([&](int k) TYPEDCOPY_LAMBDA { return runs[k] + row * Width; });
        block.template save<How == Walk::Streaming>(rows.from(t.dst + col * Width, row));
        if (How == Walk::AlongDst || row == last) break;
      }
    }
  }
}

// For narrow elements, a register block as wide as a cache line would need too many registers.
constexpr int widest_register_block(int width) { return width < 4 ? kVectorBytes : kCacheLine; }

template <int Width, Walk How = Walk::AlongSrc, int Bytes = widest_register_block(Width)>
void transpose(const Tile& tile) {
  if (min(tile.rows, tile.cols) * Width < 16) return strided<Width>(tile);
  if constexpr (How == Walk::Streaming) {
    transpose_in_registers<Width, Bytes, How, Listed>(tile);
  } else if (tile.dst_stride.row == kListed) {
    transpose_in_registers<Width, Bytes, How, Listed>(tile);
  } else {
    transpose_in_registers<Width, Bytes, How, Even>(tile);
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// Moves that keep the order of elements: rows, cells, streamed rows and fills.
#pragma once

#include "engine/cpu/simd/vector/prefetch.h"

#define TYPEDCOPY_LAMBDA __attribute__((always_inline))

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// Calls f with a function from an index to its offset, so that f's loops need not test for kListed.
template <class F>
TYPEDCOPY_INLINE void with_offsets(int64_t stride, const int64_t* table, F f) {
  if (stride == kListed) return f([=](int64_t i) TYPEDCOPY_LAMBDA { return table[i]; });
  f([=](int64_t i) TYPEDCOPY_LAMBDA { return i * stride; });
}

// Calls f(dst, src) for the start of each row.
template <class F>
TYPEDCOPY_INLINE void for_each_row(const Tile t, F f) {
  const int64_t* const listed_src = t.extras->src_offsets;
  with_offsets(t.dst_stride.row, t.extras->dst_offsets, [&](auto to) TYPEDCOPY_LAMBDA {
    with_offsets(t.src_stride.row, listed_src, [&](auto from) TYPEDCOPY_LAMBDA {
      for (int64_t r = 0; r < t.rows; ++r) f(t.dst + to(r), t.src + from(r));
    });
  });
}

template <int Bytes>
TYPEDCOPY_INLINE void move(char* dst, const char* src) {
  if constexpr (Bytes <= kVectorBytes) {
    store(dst, load<Vector<char, Bytes>>(src));
  } else {
    move<Bytes / 2>(dst, src);
    move<Bytes / 2>(dst + Bytes / 2, src + Bytes / 2);
  }
}

// Moves at least two cache lines. It aligns dst, as a store that straddles two lines costs double.
TYPEDCOPY_INLINE void move_long(char* dst, const char* src, int64_t bytes) {
  move<kCacheLine>(dst, src);
  int64_t at = kCacheLine - uintptr_t(dst) % kCacheLine;
  for (; at + 2 * kCacheLine < bytes; at += 2 * kCacheLine)
    move<2 * kCacheLine>(dst + at, src + at);
  if (at + kCacheLine < bytes) move<kCacheLine>(dst + at, src + at);
  move<kCacheLine>(dst + bytes - kCacheLine, src + bytes - kCacheLine);
}

// Calls f with a function that moves `bytes`. A short run needs no loop: it takes one move of a
// fixed size, or two that overlap.
template <int MoveBytes = 2 * kCacheLine, class F>
TYPEDCOPY_INLINE void with_mover(int64_t bytes, F f) {
  if (bytes == MoveBytes)
    return f([](char* dst, const char* src) TYPEDCOPY_LAMBDA { move<MoveBytes>(dst, src); });
  if constexpr (MoveBytes > 1) {
    if (bytes < MoveBytes) return with_mover<MoveBytes / 2>(bytes, f);
    f([=](char* dst, const char* src) TYPEDCOPY_LAMBDA {
      if constexpr (MoveBytes > kCacheLine) return move_long(dst, src, bytes);
      move<MoveBytes>(dst, src);
      move<MoveBytes>(dst + bytes - MoveBytes, src + bytes - MoveBytes);
    });
  }
}

[[gnu::noinline]] inline void move_rows(const Tile& tile, int64_t bytes) {
  with_mover(bytes, [&](auto move_row) TYPEDCOPY_LAMBDA { for_each_row(tile, move_row); });
}

template <int Width>
void rows(const Tile& tile) {
  move_rows(tile, tile.cols * Width);
}

[[gnu::noinline]] inline void move_cells(const Tile& tile, int64_t bytes) {
  const Tile t = tile;
  const int64_t count = t.cols / t.extras->cell;
  const int64_t *const to = t.extras->dst_offsets, *const from = t.extras->src_offsets;
  Prefetcher prefetcher(t.extras->ahead, t.rows);
  with_mover(bytes, [&](auto move_cell) TYPEDCOPY_LAMBDA {
    for (int64_t r = 0; r < t.rows; ++r) {
      char* const dst = t.dst + offset_of(r, t.dst_stride.row, to);
      const char* const src = t.src + r * t.src_stride.row;
      prefetcher.step();
      for (int64_t c = 0; c < count; ++c) move_cell(dst + c * bytes, src + from[c]);
    }
  });
}

template <int Width>
void cells(const Tile& tile) {
  move_cells(tile, tile.extras->cell * Width);
}

// Only whole cache lines are streamed, since part of a line costs memory both a read and a write.
// So rows that follow each other on both sides are streamed as one.
[[gnu::noinline]] inline void stream_rows(const Tile& tile, int width) {
  const Tile t = tile;
  const Extras extras = *t.extras;
  const auto to = [&](int64_t r) TYPEDCOPY_LAMBDA {
    return offset_of(r, t.dst_stride.row, extras.dst_offsets);
  };
  const int64_t row_bytes = t.cols * width;
  const int64_t overhang = extras.overhang * width;
  // A line that a row covers only in part goes through the cache, and a miss would hold up all
  // later stores. So those lines are prefetched a few rows ahead.
  constexpr int64_t kLeadRows = 4;
  const auto fetch_ends = [&](int64_t r) TYPEDCOPY_LAMBDA {
    const uintptr_t start = uintptr_t(t.dst + to(r)), end = start + row_bytes;
    if (!extras.continues && start % kCacheLine) prefetch(start);
    if (overhang == 0 && end % kCacheLine) prefetch(end);
  };
  constexpr int64_t kLinesPerStep = 8;
  Prefetcher prefetcher(extras.ahead,
                        t.rows * (row_bytes - overhang) / kCacheLine / kLinesPerStep + 1);
  uint64_t lines = 0;
  for (int64_t r = 0; r < t.rows;) {
    if (r + kLeadRows < t.rows) fetch_ends(r + kLeadRows);
    char* const dst = t.dst + to(r);
    const char* const src = t.src + r * t.src_stride.row;
    int64_t bytes = row_bytes;
    for (++r; r < t.rows && t.src_stride.row == row_bytes && t.dst + to(r) == dst + bytes; ++r)
      bytes += row_bytes;
    const int64_t owned = bytes - overhang;
    int64_t at = min<int64_t>(bytes, -uintptr_t(dst) % kCacheLine);
    if (at > 0 && !extras.continues) __builtin_memcpy(dst, src, at);
    for (const int64_t end = min(owned, bytes - kCacheLine + 1); at < end; at += kCacheLine) {
      if (lines++ % kLinesPerStep == 0) prefetcher.step();
      TYPEDCOPY_UNROLL for (int i = 0; i < kCacheLine; i += kVectorBytes) {
        store_streaming(dst + at + i, load(src + at + i));
      }
    }
    if (at < owned) __builtin_memcpy(dst + at, src + at, bytes - at);
  }
}

template <int Width>
void stream(const Tile& tile) {
  stream_rows(tile, Width);
}

template <int Width, int MoveBytes = kVectorBytes>
void fill(const Tile& tile) {
  if constexpr (MoveBytes > Width) {
    if (tile.cols * Width < MoveBytes) return fill<Width, MoveBytes / 2>(tile);
  }
  const Tile t = tile;
  const auto fill_rows = [&](auto fill_row) TYPEDCOPY_LAMBDA {
    for (int64_t r = 0; r < t.rows; ++r) {
      const char* const src = t.src + r * t.src_stride.row;
      if constexpr (Width == 16) {
        fill_row(t.dst + r * t.dst_stride.row, load_slots<Vector<long long, MoveBytes>>(src, 0));
      } else {
        fill_row(t.dst + r * t.dst_stride.row,
                 Vector<Word<Width>, MoveBytes>{} + load<Word<Width>>(src));
      }
    }
  };
  const int64_t last = t.cols * Width - MoveBytes;
  if (last == 0)
    return fill_rows([](char* dst, auto value) TYPEDCOPY_LAMBDA { store(dst, value); });
  if (last <= MoveBytes) {
    return fill_rows([=](char* dst, auto value) TYPEDCOPY_LAMBDA {
      store(dst, value);
      store(dst + last, value);
    });
  }
  if constexpr (MoveBytes == kVectorBytes) {
    const bool prefetches = t.extras->needs_software_prefetch;
    fill_rows([=](char* dst, auto value) TYPEDCOPY_LAMBDA {
      store(dst, value);
      int64_t at =
          MoveBytes - uintptr_t(dst) % MoveBytes / Width * Width;  // so as not to straddle lines
      for (; at + 3 * MoveBytes < last; at += 4 * MoveBytes) {
        if (prefetches) {
          TYPEDCOPY_UNROLL for (int i = 0; i < 4 * MoveBytes; i += kCacheLine) {
            prefetch(uintptr_t(dst) + at + i + 2048);
          }
        }
        TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) store(dst + at + i * MoveBytes, value);
      }
      for (; at < last; at += MoveBytes) store(dst + at, value);
      store(dst + last, value);
    });
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

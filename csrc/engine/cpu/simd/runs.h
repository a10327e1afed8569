// Moves that keep the order of elements: rows, streamed rows, fills, and one element at a time.
#pragma once

#include "engine/cpu/kernels.h"
#include "engine/cpu/simd/vector.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// Into the second-level cache. The address need not be valid.
TYPEDCOPY_INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// Spreads the prefetches of a tile evenly over a kernel's steps. In one burst they would fill
// the queue of misses and stall the kernel.
class Prefetcher {
 public:
  TYPEDCOPY_INLINE Prefetcher(const Ahead& ahead, int64_t steps) : ahead_(ahead) {
    if (ahead.runs == 0) return;
    const int64_t lines = ahead.runs * ((ahead.run_bytes + kCacheLine - 1) / kCacheLine);
    per_step_ = (lines + steps - 1) / steps;
  }

  TYPEDCOPY_INLINE void step() {
    for (int64_t i = 0; i < per_step_; ++i) {
      prefetch(ahead_.at + offset_);
      if ((offset_ += kCacheLine) < ahead_.run_bytes) continue;
      offset_ = 0;
      ahead_.at += ahead_.stride;
      if (--ahead_.runs == 0) per_step_ = 0;
    }
  }

 private:
  Ahead ahead_;
  int64_t offset_ = 0;
  int64_t per_step_ = 0;
};

template <int Bytes>
TYPEDCOPY_INLINE void move(char* dst, const char* src) {
  if constexpr (Bytes <= kVectorBytes) {
    store(dst, load<Vector<char, Bytes>>(src));
  } else {
    move<Bytes / 2>(dst, src);
    move<Bytes / 2>(dst + Bytes / 2, src + Bytes / 2);
  }
}

// Rows of at least `Block` bytes; below a cache line, of less than twice that.
template <int Block>
TYPEDCOPY_INLINE void move_rows(const Tile t, int64_t bytes) {
  if constexpr (Block > 1) {
    if (bytes < Block) return move_rows<Block / 2>(t, bytes);
  }
  for (int64_t r = 0; r < t.rows; ++r) {
    char* const dst = t.dst + r * t.dst_stride.row;
    const char* const src = t.src + r * t.src_stride.row;
    int64_t at = 0;
    if constexpr (Block == kCacheLine) {
      for (; at + 2 * Block < bytes; at += 2 * Block) move<2 * Block>(dst + at, src + at);
    }
    if (at + Block < bytes) move<Block>(dst + at, src + at);
    move<Block>(dst + bytes - Block, src + bytes - Block);
  }
}

template <int Width>
void rows(const Tile& tile) {
  move_rows<kCacheLine>(tile, tile.cols * Width);
}

// Only whole cache lines are streamed: a part of one costs memory a read and a write.
template <int Width>
void stream(const Tile& tile) {
  const Tile t = tile;
  const int64_t bytes = t.cols * Width, owned = bytes - t.extras->overhang * Width;
  Prefetcher prefetcher(t.extras->ahead, t.rows * (owned / kCacheLine) + (owned < kCacheLine));
  for (int64_t r = 0; r < t.rows; ++r) {
    char* const dst = t.dst + r * t.dst_stride.row;
    const char* const src = t.src + r * t.src_stride.row;
    int64_t at = min<int64_t>(bytes, -uintptr_t(dst) % kCacheLine);
    if (at > 0 && !t.extras->continues) __builtin_memcpy(dst, src, at);
    for (const int64_t end = min(owned, bytes - kCacheLine + 1); at < end; at += kCacheLine) {
      prefetcher.step();
      TYPEDCOPY_UNROLL for (int i = 0; i < kCacheLine; i += kVectorBytes) {
        store_streaming(dst + at + i, load(src + at + i));
      }
    }
    if (at < owned) __builtin_memcpy(dst + at, src + at, bytes - at);
  }
}

template <int Width>
void strided(const Tile& tile) {
  const Tile t = tile.cols < min<int64_t>(tile.rows, 8) ? flipped(tile) : tile;
  for (int64_t r = 0; r < t.rows; ++r) {
    char* const dst = t.dst + r * t.dst_stride.row;
    const char* const src = t.src + r * t.src_stride.row;
    _Pragma("GCC unroll 4") for (int64_t c = 0; c < t.cols; ++c) {
      move<Width>(dst + c * t.dst_stride.col, src + c * t.src_stride.col);
    }
  }
}

template <int Width, int Block = kVectorBytes>
void fill(const Tile& tile) {
  if constexpr (Block > Width) {
    if (tile.cols * Width < Block) return fill<Width, Block / 2>(tile);
  }
  const Tile t = tile;
  const int64_t last = t.cols * Width - Block;
  for (int64_t r = 0; r < t.rows; ++r) {
    char* const dst = t.dst + r * t.dst_stride.row;
    const char* const src = t.src + r * t.src_stride.row;
    Vector<Word<Width>, Block> value;
    if constexpr (Width == 16) {
      value = as<uint64_t>(load_slots<Vector<long long, Block>>(src, 0));
    } else {
      value = decltype(value){} + load<Word<Width>>(src);
    }
    int64_t at = 0;
    for (; at + 3 * Block < last; at += 4 * Block) {
      // With no loads to follow, the hardware is late to fetch the lines that stores need.
      TYPEDCOPY_UNROLL for (int i = 0; i < 4 * Block; i += kCacheLine)
          prefetch(uintptr_t(dst) + at + i + 2048);
      TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) store(dst + at + i * Block, value);
    }
    for (; at < last; at += Block) store(dst + at, value);
    store(dst + last, value);
  }
}

template <int Width, bool Gathers>
void indexed(const Tile& tile) {
  const Tile t = tile;
  const int64_t* const offsets = Gathers ? t.extras->src_offsets : t.extras->dst_offsets;
  for (int64_t r = 0; r < t.rows; ++r) {
    char* const dst = t.dst + r * t.dst_stride.row;
    const char* const src = t.src + r * t.src_stride.row;
    _Pragma("GCC unroll 4") for (int64_t c = 0; c < t.cols; ++c) {
      move<Width>(dst + (Gathers ? c * Width : offsets[c]),
                  src + (Gathers ? offsets[c] : c * Width));
    }
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// How the kernels of a block format walk a run. They take a chunk of blocks at a time, work out its
// scales in vectors, and then loop over it. Each iteration makes or takes one register of codes.
#pragma once

#include <numeric>
#include <utility>

#include "engine/blocks/codec.h"
#include "engine/cpu/simd/casts/batch_cast.h"
#include "engine/cpu/simd/vector/prefetch.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

using blocks::kPerByte, blocks::kPiece, blocks::Run;

inline constexpr int kLanes = kVectorBytes / 4;

template <class B>
inline constexpr int kPerIteration = kVectorBytes * kPerByte<B>;  // elements

// A chunk's values stay in the first-level cache between two passes, unless its blocks are long.
inline constexpr int kChunkElements = 2048, kLongBlock = 4096;
inline constexpr int kChunkBlocks = kChunkElements / kPiece;

// One value for each block of a chunk, and for the padding after it.
template <class T>
struct alignas(kVectorBytes) PerBlock {
  T at[kChunkBlocks + 16] = {};
};

// Fills `to` with value(words) for `count` entries of `Width` bytes, a register at a time.
template <int Width, class T, class Value>
TYPEDCOPY_INLINE void widen_each(PerBlock<T>& to, const char* from, int64_t count, Value value) {
  char padded[kLanes * Width] = {};
  for (int64_t i = 0; i < count; i += kLanes, from += sizeof padded) {
    if (count - i < kLanes) from = (char*)__builtin_memcpy(padded, from, (count - i) * Width);
    if constexpr (Width == 4) {
      store(to.at + i, value(load<Words>(from)));
    } else {
      store(to.at + i, value(Words(load_widened<format::Unsigned<8 * Width>>(from))));
    }
  }
}

TYPEDCOPY_INLINE void widen_zero_points(PerBlock<float>& to, const char* from, int64_t count) {
  widen_each<1>(to, from, count, [](Words v) { return blocks::value_of<format::Signed<8>>(v); });
}

// Remembers what the tables of all 256 scales were made for: the global scale and the float mode.
class MadeFor {
 public:
  // Returns whether the table must be made anew.
  TYPEDCOPY_INLINE bool update(GlobalScale global) {
    const uint64_t key =
        uint64_t{blocks::bits_of(global.value)} << 2 | global.divides << 1 | flushes_subnormals();
    return std::exchange(key_, key) != key;
  }

 private:
  uint64_t key_ = ~uint64_t{0};
};

// Tells which block of its chunk each piece of an iteration lies in. Each `Span` pieces in a row
// are known to lie in one block.
template <class B, int Span>
class BlockOfPiece {
 public:
  static constexpr int kSpan = Span;

  TYPEDCOPY_INLINE explicit BlockOfPiece(int64_t length)
      : multiplier_(length > kLongBlock ? 0 : (int64_t{kPiece} << 32) / length + 1) {}

  TYPEDCOPY_INLINE int64_t operator()(int64_t iteration, int piece) const {
    constexpr int kPieces = kPerIteration<B> / kPiece, kOwn = B::traits.length / kPiece;
    if constexpr (kOwn == Span) return iteration * (kPieces / Span) + piece / Span;
    return (iteration * kPieces + piece / Span * Span) * multiplier_ >> 32;
  }

 private:
  int64_t multiplier_;  // in place of a division
};

template <class B, class Visit>
TYPEDCOPY_INLINE void visit_block_of_piece(int64_t length, Visit visit) {
  constexpr int kSpan = std::gcd(B::traits.length, kPerIteration<B>) / kPiece;
  if constexpr (B::traits.length == 0) {
    if (length % kPerIteration<B> != 0) return visit(BlockOfPiece<B, 1>(length));
  }
  visit(BlockOfPiece<B, kSpan>(B::traits.length ? B::traits.length : length));
}

// The count is hidden, since for a small one g++ uses a string instruction, which is slow to start.
TYPEDCOPY_INLINE void copy_bytes(void* to, const void* from, int64_t bytes) {
  asm("" : "+r"(bytes));
  __builtin_memcpy(to, from, bytes);
}

// Calls visit(chunk), which is a Run too.
template <class B, class Visit>
TYPEDCOPY_INLINE void for_each_chunk(const Run& run, int value_bytes, Visit visit) {
  const int scale_bytes = blocks::visit_scale<B>(run.scale_type, [](auto s) { return s.bytes; });
  // Sixteen blocks are whole iterations and whole cache lines, so only the last chunk is ragged.
  const int64_t most =
      run.length > kLongBlock ? 1 : 16 * max<int64_t>(kChunkElements / 16 / run.length, 1);
  Run chunk = run;
  for (int64_t left = run.blocks; left > 0; left -= most) {
    chunk.blocks = min(most, left);
    prefetch_ahead(chunk.scales, chunk.blocks * scale_bytes, 512);
    if constexpr (B::traits.has_zero_points) prefetch_ahead(chunk.zero_points, chunk.blocks, 512);
    visit(chunk);
    chunk.values += chunk.elements() * value_bytes;
    chunk.codes += chunk.elements() / kPerByte<B>;
    chunk.scales += chunk.blocks * scale_bytes;
    if constexpr (B::traits.has_zero_points) chunk.zero_points += chunk.blocks;
    if (chunk.given_scales) chunk.given_scales += chunk.blocks * scale_bytes;
    if (chunk.given_zero_points) chunk.given_zero_points += chunk.blocks;
    chunk.position += chunk.elements();
  }
}

// Iterations [first, last) of a chunk. `values` and `codes` are those of the first.
struct Iterations {
  char *values, *codes;
  int64_t first, last;
  bool streams;
};

// Calls take(iterations) for a chunk's whole iterations, and then for a padded copy of the rest.
template <class B, bool Encodes, class Take>
TYPEDCOPY_INLINE void for_all_iterations(const Run& chunk, int value_bytes, Take take) {
  const int64_t whole = chunk.elements() / kPerIteration<B>,
                rest = chunk.elements() % kPerIteration<B>;
  const bool streams = chunk.streams && uintptr_t(chunk.values) % kVectorBytes == 0;
  take(Iterations{chunk.values, chunk.codes, 0, whole, streams});
  if (rest == 0) return;
  char* const values = chunk.values + whole * kPerIteration<B> * value_bytes;
  char* const codes = chunk.codes + whole * kVectorBytes;
  char padded_values[4 * kPerIteration<B>] = {}, padded_codes[kVectorBytes] = {};
  const Iterations padded{padded_values, padded_codes, whole, whole + 1, false};
  if constexpr (Encodes) {
    __builtin_memcpy(padded_values, values, rest * value_bytes);
    take(padded);
    __builtin_memcpy(codes, padded_codes, rest / kPerByte<B>);
  } else {
    __builtin_memcpy(padded_codes, codes, rest / kPerByte<B>);
    take(padded);
    __builtin_memcpy(values, padded_values, rest * value_bytes);
  }
}

// Spreads a register of codes over one or two registers of indices, which have a code in each byte.
template <class B>
TYPEDCOPY_INLINE Batch<kPerByte<B>> unpack_codes(Register codes) {
  if constexpr (kPerByte<B> == 1) {
    return {codes};
  } else {
    const auto nibbles = [](int element) {
      return
          [=](Register v) { return Register(Shorts(v) >> blocks::shift_of<B>(element) & 0x0f0f); };
    };
    return zip<1>(spread<2>(Batch<1>{codes}), nibbles(0), nibbles(1));
  }
}

// A multiplication brings both nibbles of a pair into one byte. The caller must `collect` them.
template <class B>
TYPEDCOPY_INLINE Batch<1> pack_nibbles_in_slots(const Batch<2>& indices) {
  uint16_t gather = B::traits.high_nibble_first ? 0x1001 : 0x0110;
  asm("" : "+r"(gather));  // or g++ takes three instructions to avoid a multiplication
  return pack_in_slots<1, 2>(each<uint16_t>(indices, [=](Shorts v) { return v * gather >> 8; }));
}

template <class B>
TYPEDCOPY_INLINE Register pack_codes(const Batch<kPerByte<B>>& indices) {
  if constexpr (kPerByte<B> == 1) {
    return indices.part[0];
  } else {
    return collect<2>(pack_nibbles_in_slots<B>(indices)).part[0];
  }
}

// The piece that an iteration's register i of floats lies in.
constexpr int piece_of(int i) { return i * kLanes / kPiece; }

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

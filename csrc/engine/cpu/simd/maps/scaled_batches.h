// Cuts a strip with one scale for each row into whole batches, since the kernels of scaled.h take
// nothing else. Short rows share a batch, and the ends of ragged ones overlap or are padded.
#pragma once

#include "engine/cpu/map/strip.h"
#include "engine/cpu/simd/vector/batch.h"
#include "scalar/fused.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

inline constexpr int kScaledBatch = kVectorBytes;
inline constexpr int kPieces = kScaledBatch / kScaledPiece;

// A scale or a bias: one float for each piece of a batch, the same all along a row.
struct Factor {
  const char* data;
  int64_t pitch;
  int64_t offsets[kPieces];

  TYPEDCOPY_INLINE Floats of(int64_t row, int piece) const {
    return Floats(splat(load<float>(data + row * pitch + offsets[piece])));
  }

  // Each piece's factor in a slot of its own, since a piece of one-byte elements fills one slot.
  TYPEDCOPY_INLINE Floats of_batch(int64_t row) const {
    return by_slot([&](int piece) { return of(row, piece); });
  }
};

struct Batches {
  char* dst;
  const char* src;
  int64_t dst_pitch, src_pitch;
  int64_t rows, cols;  // the pieces differ in their factors only if a row is one batch
  Factor scale, bias;
  const Noise* noise;   // dense rows, which may be read a batch too far
  int64_t noise_pitch;  // in elements
  bool streams;         // only set if every row of dst is aligned
};

// Stores `compute(src)` for each batch of one row.
template <class To, class From, class Compute>
TYPEDCOPY_INLINE void for_each_batch(const Batches& batches, int64_t row, Compute compute) {
  char* dst = batches.dst + row * batches.dst_pitch;
  const char* src = batches.src + row * batches.src_pitch;
  const char* const end = src + batches.cols * From::bytes;
  do {
    const auto y = compute(src);
    if (batches.streams) {
      stream_batch(dst, y);
    } else {
      store_batch(dst, y);
    }
    dst += kScaledBatch * To::bytes;
    src += kScaledBatch * From::bytes;
  } while (src < end);
}

struct Batcher {
  void (*kernel)(const Strip&, const Batches&);
  const Strip& strip;
  int dst_width, src_width;
  bool has_bias;
  bool has_noise = false;

  [[gnu::noinline]] void run() const {
    const Batches all = rows_from(0, strip.rows, strip.cols);
    const bool is_dense =
        all.dst_pitch == all.cols * dst_width && all.src_pitch == all.cols * src_width;
    int64_t done = 0;
    if (all.cols % kScaledBatch == 0) {
      const uintptr_t starts =
          uintptr_t(all.dst) | (is_dense ? 0 : all.dst_pitch | all.cols * dst_width);
      if (starts % kCacheLine == 0 || !streams_ragged()) {
        return kernel(strip, streamed_if(starts % kCacheLine == 0, all));
      }
    } else if (all.cols > kScaledBatch && all.dst != all.src && !streams_ragged()) {
      return run_overlapping(all);
    } else if (is_dense && share_batches(all.cols, kScaledBatch)) {
      const int sharers = kScaledBatch / all.cols;
      done = all.rows - all.rows % sharers;
      if (done > 0)
        kernel(strip, streamed_if(uintptr_t(all.dst) % kVectorBytes == 0, joined(all, sharers)));
    }
    for (; done < all.rows; ++done) run_row(done);
  }

 private:
  // Whether to stream rows that are not aligned. They must be long enough to repay a padded start.
  TYPEDCOPY_INLINE bool streams_ragged() const {
    return kSet.streams && strip.streams && strip.cols * dst_width >= kMinStreamedRow;
  }

  TYPEDCOPY_INLINE Batches streamed_if(bool is_aligned, Batches batches) const {
    batches.streams = strip.streams && is_aligned;
    return batches;
  }

  TYPEDCOPY_INLINE Batches rows_from(int64_t row, int64_t rows, int64_t cols) const {
    const auto pitch = [&](int k) { return strip.operands[k].stride.row; };
    const auto start = [&](int k) { return strip.operands[k].data + row * pitch(k); };
    const int bias = has_bias ? fused::kBias : fused::kScale;
    const int noise = has_noise ? bias + 1 : fused::kSrc;
    return {start(fused::kDst),
            start(fused::kSrc),
            pitch(fused::kDst),
            pitch(fused::kSrc),
            rows,
            cols,
            {start(fused::kScale), pitch(fused::kScale), {}},
            {start(bias), pitch(bias), {}},
            reinterpret_cast<const Noise*>(start(noise)),
            has_noise ? pitch(noise) / int(sizeof(Noise)) : 0,
            false};
  }

  // Joins every `sharers` rows into one row, which is one batch long.
  TYPEDCOPY_INLINE static Batches joined(Batches batches, int sharers) {
    const auto join = [=](Factor& factor) {
      for (int i = 0; i < kPieces; ++i) factor.offsets[i] = i * sharers / kPieces * factor.pitch;
      factor.pitch *= sharers;
    };
    join(batches.scale);
    join(batches.bias);
    batches.dst_pitch *= sharers;
    batches.src_pitch *= sharers;
    batches.noise_pitch *= sharers;
    batches.rows /= sharers;
    batches.cols = kScaledBatch;
    return batches;
  }

  // Ragged rows end with a batch that overlaps the one before.
  TYPEDCOPY_INLINE void run_overlapping(Batches rows) const {
    Batches whole = rows;
    whole.cols -= whole.cols % kScaledBatch;
    kernel(strip, whole);
    skip(rows, rows.cols - kScaledBatch);
    kernel(strip, rows);
  }

  TYPEDCOPY_INLINE void run_row(int64_t row) const {
    Batches rest = rows_from(row, 1, strip.cols);
    if (streams_ragged()) run_padded(rest, -uintptr_t(rest.dst) % kCacheLine / dst_width);
    Batches whole = streamed_if(streams_ragged(), rest);
    whole.cols -= whole.cols % kScaledBatch;
    if (whole.cols > 0) kernel(strip, whole);
    skip(rest, whole.cols);
    run_padded(rest, rest.cols);
  }

  // Runs the first `count` elements of a row, at most a cache line or a batch, and removes them
  // from it. They go through a buffer: dst may be src, so no element may be computed twice.
  TYPEDCOPY_INLINE void run_padded(Batches& row, int64_t count) const {
    if (count == 0) return;
    alignas(kCacheLine) char dst[4 * kMaxBatch], src[4 * kMaxBatch] = {};
    Batches padded = row;
    padded.dst = dst;
    padded.src = src;
    padded.cols = count + -count % uint64_t{kScaledBatch};
    __builtin_memcpy(src, row.src, count * src_width);
    kernel(strip, padded);
    __builtin_memcpy(row.dst, dst, count * dst_width);
    skip(row, count);
  }

  TYPEDCOPY_INLINE void skip(Batches& row, int64_t count) const {
    row.dst += count * dst_width;
    row.src += count * src_width;
    if (has_noise) row.noise += count;
    row.cols -= count;
  }
};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

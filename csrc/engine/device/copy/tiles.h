// The kernels that read a tile along src's runs into shared memory, and write it along dst's.
#pragma once

#include "engine/device/copy/plan.h"
#include "engine/device/copy/sized_cast.h"

namespace typedcopy::device {

// Transposes square tiles, which it reads and writes in packets of `Count` elements.
template <class Cast, int Count>
struct Transpose {
  using To = typename Cast::To;
  using From = typename Cast::From;
  static constexpr int kSide = Cast::kWidest > 4 ? 32 : Cast::kWidest == 1 && Count > 1 ? 128 : 64;
  static constexpr int kAcross = kSide / Count;     // threads along one run of the tile
  static constexpr int kDown = kThreads / kAcross;  // runs in a round
  static constexpr int kRounds = kSide / kDown;
  static constexpr int kRoundsInCast = std::min(kRounds, 16 / Count);

  struct Axis {
    uint32_t size, dst, src;
    Divisor<uint32_t> tiles;

    explicit Axis(const Dim& dim)
        : size(dim.size), dst(dim.dst), src(dim.src), tiles(ceil_div(dim.size, kSide)) {}
  };

  char* dst;
  const char* src;
  Cast cast;
  Axis cols, rows;
  Indexer<uint32_t, 2> batch;

  Transpose(const CopyPlan& plan, const Cast& cast)
      : dst(plan.dst),
        src(plan.src),
        cast(cast),
        cols(plan.cols),
        rows(plan.rows),
        batch(plan.indexer) {}
  int64_t blocks() const {
    return ceil_div(cols.size, kSide) * ceil_div(rows.size, kSide) * batch.count();
  }

  // The tile is indexed [col][row]. Its odd pitch spreads a row over the banks of shared memory.
  struct Shared {
    Packet<From, 1> tile[kSide][kSide + 1];
  };

  struct Corner {
    uint32_t col, row;
    uint32_t dst, src;  // of the matrix that the tile is in
  };

  TYPEDCOPY_INLINE Corner corner(uint32_t block) const {
    const uint32_t col = cols.tiles.split(block);
    const uint32_t row = rows.tiles.split(block);
    const auto offsets = batch.locate(block);
    return {col * kSide, row * kSide, offsets.of[kTo][0], offsets.of[kFrom][0]};
  }

  // Beyond the matrix, a tile repeats its edge.
  TYPEDCOPY_INLINE void load(Thread thread, Shared& shared) const {
    const Corner at = corner(thread.block);
    const uint32_t row = uint32_t(thread.index) % kAcross * Count;
    const uint32_t col = uint32_t(thread.index) / kAcross;
    const char* const line =
        src + (at.src + std::min(at.row + row, rows.size - Count) * From::bytes);
    Packet<From, Count> in[kRounds];
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kRounds; ++i) {
      const uint64_t within = std::min(at.col + col + i * kDown, cols.size - 1);
      in[i] = read<Packet<From, Count>>(line + within * cols.src);
    }
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kRounds; ++i) {
      TYPEDCOPY_DEVICE_UNROLL for (int k = 0; k < Count; ++k) {
        shared.tile[col + i * kDown][row + k] = {in[i].at[k]};
      }
    }
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared& shared) const {
    const Corner at = corner(thread.block);
    const uint32_t col = uint32_t(thread.index) % kAcross * Count;
    if (at.col + col >= cols.size) return;
    char* const line = dst + (at.dst + (at.col + col) * To::bytes);
    TYPEDCOPY_DEVICE_LOOP for (int round = 0; round < kRounds; round += kRoundsInCast) {
      const uint32_t row = uint32_t(thread.index) / kAcross + round * kDown;
      Packet<From, Count * kRoundsInCast> in;
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count * kRoundsInCast; ++i) {
        in.at[i] = shared.tile[col + i % Count][row + i / Count * kDown].at[0];
      }
      const auto out = cut<Count>(cast(in));
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kRoundsInCast; ++i) {
        const uint32_t within = at.row + row + i * kDown;
        if (within < rows.size) write(line + uint64_t{within} * rows.dst, out.at[i]);
      }
    }
  }
};

// Copies between interleaved pixels and a plane for each of their few channels, in either
// direction. A tile is a stretch of pixels, which shared memory holds interleaved.
template <class Cast>
struct Channels {
  using To = typename Cast::To;
  using From = typename Cast::From;
  static constexpr int kPacket = strided_packet(Cast::kWidest);
  static constexpr int kInFlight = std::min(4, 16 / kPacket);
  static constexpr int kTile = kThreads * kInFlight * kPacket;
  static constexpr int kBanks = 32;
  static_assert(kTile >= kMaxChannels * kBanks);

  // One side holds a tile in `lines` runs: one if it is interleaved, or else one for each channel.
  struct Runs {
    uint32_t lines, stride;
    uint32_t per_pixel;  // elements in a run
    Divisor<uint32_t> packets;
  };

  char* dst;
  const char* src;
  Cast cast;
  uint32_t pixels, pixels_in_tile;
  Divisor<uint32_t> tiles;
  Runs sides[2];
  Indexer<uint32_t, 2> images;

  Channels(const CopyPlan& plan, const Cast& cast)
      : dst(plan.dst), src(plan.src), cast(cast), images(plan.indexer) {
    const bool interleaves = plan.cols.size < plan.rows.size;
    const uint32_t channels = std::min(plan.cols.size, plan.rows.size);
    pixels = std::max(plan.cols.size, plan.rows.size);
    pixels_in_tile = kTile / channels / kBanks * kBanks;
    tiles = Divisor<uint32_t>(ceil_div(pixels, pixels_in_tile));
    const uint32_t packets = pixels_in_tile / kPacket;
    const Runs whole{1, 0, channels, Divisor<uint32_t>(packets * channels)};
    const Runs planes{channels, uint32_t(interleaves ? plan.cols.src : plan.rows.dst), 1,
                      Divisor<uint32_t>(packets)};
    sides[kTo] = interleaves ? whole : planes;
    sides[kFrom] = interleaves ? planes : whole;
  }
  int64_t blocks() const { return ceil_div(pixels, pixels_in_tile) * images.count(); }

  // A gap follows every kBanks elements, so that any number of channels spreads over the banks.
  struct Shared {
    Packet<From, 1> tile[kTile + kTile / kBanks];
  };

  struct Spot {
    bool exists;      // if not, the spot stands for the tile's first packet
    uint32_t offset;  // in memory
    uint32_t first, step;

    TYPEDCOPY_INLINE uint32_t slot(int k) const {
      return first + k * step + (first + k * step) / kBanks;
    }
  };

  struct Spots {
    Spot at[kInFlight];
  };

  template <Side S, int Bytes>
  TYPEDCOPY_INLINE Spots spots(Thread thread) const {
    const Runs& side = sides[S];
    uint32_t image = thread.block;
    const uint32_t pixel = tiles.split(image) * pixels_in_tile;
    const uint32_t start = images.locate(image).of[S][0] + pixel * side.per_pixel * Bytes;
    const uint32_t length = (pixels - pixel) * side.per_pixel;
    Spots spots;
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      uint32_t line = i * kThreads + thread.index;
      const uint32_t along = side.packets.split(line) * kPacket;
      const bool exists = line < side.lines && along < length;
      spots.at[i] = {exists, start + (exists ? line * side.stride + along * Bytes : 0),
                     exists ? line + along * side.lines : 0, side.lines};
    }
    return spots;
  }

  TYPEDCOPY_INLINE void load(Thread thread, Shared& shared) const {
    const Spots from = spots<kFrom, From::bytes>(thread);
    Packet<From, kPacket> in[kInFlight];
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      in[i] = read<Packet<From, kPacket>>(src + from.at[i].offset);
    }
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight * kPacket; ++i) {
      const Spot& spot = from.at[i / kPacket];
      if (spot.exists) shared.tile[spot.slot(i % kPacket)] = {in[i / kPacket].at[i % kPacket]};
    }
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared& shared) const {
    const Spots to = spots<kTo, To::bytes>(thread);
    Packet<From, kInFlight * kPacket> in;
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight * kPacket; ++i) {
      in.at[i] = shared.tile[to.at[i / kPacket].slot(i % kPacket)].at[0];
    }
    const auto out = cut<kPacket>(cast(in));
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      if (to.at[i].exists) write(dst + to.at[i].offset, out.at[i]);
    }
  }
};

}  // namespace typedcopy::device

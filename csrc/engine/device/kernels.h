// The device kernels, in plain C++ that any backend can launch.
//
// A kernel is a value that holds its arguments. It runs in `blocks()` blocks of kThreads threads.
// The threads of a block share one `Shared`, and all finish `load` before any starts `store`.
#pragma once

#include "engine/device/plan.h"
#include "formats/cast.h"

namespace typedcopy::device {

struct Thread {
  int64_t block;
  int index;
};

// Adjacent elements that move in one access.
template <class F, int Count>
struct alignas(F::bytes* Count) Packet {
  Storage<F> at[Count];
};

template <class T>
TYPEDCOPY_INLINE T read(const char* from) {
  return *reinterpret_cast<const T*>(from);
}

template <class T>
TYPEDCOPY_INLINE void write(char* to, const T& value) {
  *reinterpret_cast<T*>(to) = value;
}

template <class To, class From>
TYPEDCOPY_INLINE Storage<To> cast_signed(Storage<From> x, const Operands& operands) {
  const Signs dst = operands.dst_signs, src = operands.src_signs;
  const auto y =
      cast_one<To, From>(with_signs<From>(x, src.negated, src.conjugated), operands.habits);
  return with_signs<To>(y, dst.negated, dst.conjugated);
}

template <class To, class From>
inline constexpr int kWidest = To::bytes > From::bytes ? To::bytes : From::bytes;

// Neighbouring threads take neighbouring packets, of 16 bytes on the wider side. Each thread
// starts several loads before it waits for the first.
template <class To, class From>
struct Contiguous {
  static constexpr int kPacket = 16 / kWidest<To, From>;
  static constexpr int kInFlight = 4;
  static constexpr int kPerBlock = kThreads * kInFlight * kPacket;
  // Converting a float8 costs more than memory allows, but it has only as many values as a block
  // has threads.
  static constexpr bool kLooksUp = IsNarrow<From> && From::bytes == 1 && To::bytes <= 4;
  static_assert(kThreads == 256);

  Operands operands;
  int64_t count;
  bool aligned;

  explicit Contiguous(const Plan& plan)
      : operands(plan.operands), count(plan.cols.size), aligned(plan.alignment >= kPacket) {}
  int64_t blocks() const { return ceil_div(count, kPerBlock); }

  struct Shared {
    Storage<To> table[kLooksUp ? 256 : 1];
  };

  TYPEDCOPY_INLINE void load(Thread thread, Shared& shared) const {
    if constexpr (kLooksUp) {
      shared.table[thread.index] = cast_one<To, From>(uint8_t(thread.index), operands.habits);
    }
  }

  TYPEDCOPY_INLINE Storage<To> cast(Storage<From> x, const Shared& shared) const {
    if constexpr (kLooksUp) {
      return shared.table[x];
    } else {
      return cast_one<To, From>(x, operands.habits);
    }
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared& shared) const {
    const int64_t first = thread.block * kPerBlock;
    char* const dst = operands.dst + first * To::bytes;
    const char* const src = operands.src + first * From::bytes;
    if (!aligned || count - first < kPerBlock) {
      const int end = count - first < kPerBlock ? int(count - first) : kPerBlock;
      TYPEDCOPY_DEVICE_LOOP for (int i = thread.index; i < end; i += kThreads) {
        write(dst + i * To::bytes, cast(read<Storage<From>>(src + i * From::bytes), shared));
      }
      return;
    }
    using In = Packet<From, kPacket>;
    using Out = Packet<To, kPacket>;
    In in[kInFlight];
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      in[i] = read<In>(src + (i * kThreads + thread.index) * sizeof(In));
    }
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      Out out;
      TYPEDCOPY_DEVICE_UNROLL for (int k = 0; k < kPacket; ++k) out.at[k] =
          cast(in[i].at[k], shared);
      write(dst + (i * kThreads + thread.index) * sizeof(Out), out);
    }
  }
};

// A block reads a square tile along src's runs and writes it along dst's.
template <class To, class From>
struct Transpose {
  static constexpr int kSide = kWidest<To, From> <= 4 ? 64 : 32;
  static constexpr int kPacket = kWidest<To, From> <= 4 ? 4 : 16 / kWidest<To, From>;
  static constexpr int kAcross = kSide / kPacket;  // threads along one run of the tile
  static constexpr int kRounds = kSide * kAcross / kThreads;

  Operands operands;
  Dim cols, rows;
  int64_t tiles;
  Divisor col_tiles, row_tiles;
  bool aligned;
  Indexer batch;

  explicit Transpose(const Plan& plan)
      : operands(plan.operands),
        cols(plan.cols),
        rows(plan.rows),
        tiles(ceil_div(cols.size, kSide) * ceil_div(rows.size, kSide) * plan.outer.count),
        col_tiles(ceil_div(cols.size, kSide), tiles),
        row_tiles(ceil_div(rows.size, kSide), tiles),
        aligned(plan.alignment >= kPacket),
        batch(plan.outer) {}
  int64_t blocks() const { return tiles; }

  struct Shared {
    Storage<From> tile[kSide][kSide + 1];  // [col][row]; the odd pitch spreads a row over the banks
  };

  struct Corner {
    char* dst;
    const char* src;
    int cols, rows;  // how much of the tile lies within the tensor
  };

  TYPEDCOPY_INLINE Corner corner(int64_t block) const {
    const int64_t col = col_tiles.split(block) * kSide;
    const int64_t row = row_tiles.split(block) * kSide;
    int64_t dst, src;
    batch.locate(block, dst, src);
    return {operands.dst + dst + row * rows.dst + col * cols.dst,
            operands.src + src + row * rows.src + col * cols.src,
            int(cols.size - col < kSide ? cols.size - col : kSide),
            int(rows.size - row < kSide ? rows.size - row : kSide)};
  }

  TYPEDCOPY_INLINE void load(Thread thread, Shared& shared) const {
    const Corner at = corner(thread.block);
    if (!aligned || at.cols < kSide || at.rows < kSide) {
      const int row = thread.index % kSide;
      for (int col = thread.index / kSide; row < at.rows && col < at.cols;
           col += kThreads / kSide) {
        shared.tile[col][row] = read<Storage<From>>(at.src + col * cols.src + row * From::bytes);
      }
      return;
    }
    const int row = thread.index % kAcross * kPacket;
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kRounds; ++i) {
      const int col = (i * kThreads + thread.index) / kAcross;
      const auto in = read<Packet<From, kPacket>>(at.src + col * cols.src + row * From::bytes);
      TYPEDCOPY_DEVICE_UNROLL for (int k = 0; k < kPacket; ++k) shared.tile[col][row + k] =
          in.at[k];
    }
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared& shared) const {
    const Corner at = corner(thread.block);
    if (!aligned || at.cols < kSide || at.rows < kSide) {
      const int col = thread.index % kSide;
      TYPEDCOPY_DEVICE_LOOP for (int row = thread.index / kSide; col < at.cols && row < at.rows;
                                 row += kThreads / kSide) {
        write(at.dst + row * rows.dst + col * To::bytes,
              cast_signed<To, From>(shared.tile[col][row], operands));
      }
      return;
    }
    const int col = thread.index % kAcross * kPacket;
    TYPEDCOPY_DEVICE_LOOP for (int i = 0; i < kRounds; ++i) {
      const int row = (i * kThreads + thread.index) / kAcross;
      Packet<To, kPacket> out;
      TYPEDCOPY_DEVICE_UNROLL for (int k = 0; k < kPacket; ++k) {
        out.at[k] = cast_signed<To, From>(shared.tile[col + k][row], operands);
      }
      write(at.dst + row * rows.dst + col * To::bytes, out);
    }
  }
};

// Neighbouring threads write neighbouring elements of dst.
template <class To, class From>
struct Strided {
  static constexpr int kInFlight = 4;

  Operands operands;
  bool ordered;
  Indexer indexer;

  explicit Strided(const Plan& plan)
      : operands(plan.operands), ordered(plan.ordered), indexer(plan.outer) {}
  int64_t blocks() const { return ordered ? 1 : ceil_div(indexer.count, kThreads * kInFlight); }

  struct Shared {};

  TYPEDCOPY_INLINE void load(Thread, Shared&) const {}

  TYPEDCOPY_INLINE void store(Thread thread, const Shared&) const {
    if (ordered && thread.index > 0) return;
    const int step = ordered ? 1 : kThreads;
    int64_t first = thread.block * kThreads * kInFlight + thread.index;
    do {
      int64_t dst[kInFlight] = {}, src;
      Storage<From> in[kInFlight] = {};
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (first + i * step >= indexer.count) continue;
        indexer.locate(first + i * step, dst[i], src);
        in[i] = read<Storage<From>>(operands.src + src);
      }
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (first + i * step >= indexer.count) continue;
        write(operands.dst + dst[i], cast_signed<To, From>(in[i], operands));
      }
    } while (ordered && (first += kInFlight) < indexer.count);
  }
};

}  // namespace typedcopy::device

// The kernel for many runs at once, however they are aligned.
#pragma once

#include "device/primitives.h"
#include "engine/device/copy/plan.h"
#include "engine/device/copy/sized_cast.h"

namespace typedcopy::device {

// The packet that starts `skew` bytes into `low`, and goes on into `high`.
template <class P>
TYPEDCOPY_INLINE P straddle(const P& low, const P& high, uint32_t skew) {
  constexpr int kWords = (sizeof(P) + 3) / 4;
  if constexpr (sizeof(P) < 4) {
    using W = Word<sizeof(P)>;
    const uint32_t both = bits_as<W>(low) | bits_as<W>(high) << 8 * sizeof(P);
    return bits_as<P>(W(both >> 8 * skew));
  } else {
    const Pair<P> both{low, high};
    auto words = bits_as<Packet<Raw<4>, 2 * kWords>>(both);
    // Registers cannot be indexed, so the words shift down once for each set bit of the distance.
    TYPEDCOPY_DEVICE_UNROLL for (int by = kWords / 2; by > 0; by /= 2) {
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kWords + by; ++i) {
        words.at[i] = skew & 4 * by ? words.at[i + by] : words.at[i];
      }
    }
    Packet<Raw<4>, kWords> result;
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kWords; ++i) {
      result.at[i] = (uint64_t{words.at[i + 1]} << 32 | words.at[i]) >> skew % 4 * 8;
    }
    return bits_as<P>(result);
  }
}

// The body of a run is the aligned packets of dst. If src is aligned differently, each packet is
// cut from two aligned ones of src. The few elements on either side of the body move singly.
template <class Cast>
struct Batch : Unshared {
  using To = typename Cast::To;
  using From = typename Cast::From;
  // Sixteen elements would not fit in registers while they are cast.
  static constexpr int kPacket =
      std::is_empty_v<Cast> ? run_packet(Cast::kWidest) : strided_packet(Cast::kWidest);
  static constexpr int kInFlight = 2;
  static constexpr int kMaxRuns = 120;  // within the 4 KiB that a kernel's arguments may take
  static constexpr int kInBytes = kPacket * From::bytes;
  using In = Packet<Raw<std::min(kInBytes, 4)>, (kInBytes + 3) / 4>;  // in whole registers
  using Out = Packet<To, kPacket>;

  struct Body {
    char* dst;
    const char* src;
    uint32_t packets;
    uint32_t first_block;
    int before, after;
  };

  Cast cast;
  int count = 0;
  uint32_t all_blocks = 0;
  Body bodies[kMaxRuns];

  explicit Batch(const Cast& cast) : cast(cast) {}
  int64_t blocks() const { return all_blocks; }

  void add(const Run& run) {
    int64_t before = -uintptr_t(run.dst) % sizeof(Out) / To::bytes;
    // A skewed read reaches into the packets on either side, which must be src's own.
    const int margin = uintptr_t(run.src + before * From::bytes) % sizeof(In) ? kPacket : 0;
    before = std::min(before + margin, run.length);
    const int64_t packets = std::max<int64_t>(run.length - before - margin, 0) / kPacket;
    bodies[count++] = {run.dst + before * To::bytes,
                       run.src + before * From::bytes,
                       uint32_t(packets),
                       all_blocks,
                       int(before),
                       int(run.length - before - packets * kPacket)};
    all_blocks += Turns<kInFlight>::blocks(packets);
  }

  TYPEDCOPY_INLINE const Body& body_of(uint32_t block) const {
    int first = 0;
    TYPEDCOPY_DEVICE_LOOP for (int left = count; left > 1; left -= left / 2) {
      if (bodies[first + left / 2].first_block <= block) first += left / 2;
    }
    return bodies[first];
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared&) const {
    const Body& body = body_of(thread.block);
    thread.block -= body.first_block;
    if (thread.block == 0 && thread.index < body.before + body.after) {
      int64_t at = thread.index - body.before;
      if (at >= 0) at += int64_t{body.packets} * kPacket;
      const auto in = read<Packet<From, 1>>(body.src + at * From::bytes);
      write(body.dst + at * To::bytes, Packet<To, 1>{cast.one(in.at[0])});
    }

    const Turns<kInFlight> turns(thread, body.packets);
    if (turns.is_idle) return;
    const uint32_t skew = kPacket > 1 ? uintptr_t(body.src) % sizeof(In) : 0;
    In in[kInFlight], next[kInFlight] = {};
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      const char* const from = body.src - skew + turns.at[i] * sizeof(In);
      in[i] = read<In>(from);
      if (skew) next[i] = read<In>(from + sizeof(In));
    }
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      const auto whole = bits_as<Packet<From, kPacket>>(straddle(in[i], next[i], skew));
      write(body.dst + turns.at[i] * sizeof(Out), cast(whole));
    }
  }
};

}  // namespace typedcopy::device

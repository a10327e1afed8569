// The kernel for one aligned run. It is the only one that is compiled for each pair of types.
#pragma once

#include "engine/device/copy/plan.h"
#include "engine/device/core/packet.h"

namespace typedcopy::device {

template <class To, class From>
struct Contiguous {
  static constexpr int kPacket = run_packet(std::max(To::bytes, From::bytes));
  static constexpr int kInFlight = 4;
  // Converting a float8 is too slow to keep up with memory, so its values are looked up. There are
  // 256 of them, and each thread of a thread block computes one.
  static constexpr bool kLooksUp = IsNarrow<From> && From::bytes == 1 && To::bytes <= 4;
  static_assert(kThreads == 256);

  using In = Packet<From, kPacket>;
  using Out = Packet<To, kPacket>;

  char* dst;
  const char* src;
  uint32_t packets;
  int ragged;  // the elements after the last packet
  TorchCastRules cast_rules;

  explicit Contiguous(const CopyPlan& plan)
      : dst(plan.dst),
        src(plan.src),
        packets(plan.cols.size / kPacket),
        ragged(plan.cols.size % kPacket),
        cast_rules(plan.cast.cast_rules) {}
  int64_t blocks() const { return Turns<kInFlight>::blocks(packets); }

  struct Table {
    Storage<To> at[256];
  };
  using Shared = std::conditional_t<kLooksUp, Table, Unshared::Shared>;

  TYPEDCOPY_INLINE void load(Thread thread, Shared& shared) const {
    if constexpr (kLooksUp) {
      shared.at[thread.index] = cast_one<To, From>(uint8_t(thread.index), cast_rules);
    }
  }

  template <int Count>
  TYPEDCOPY_INLINE Packet<To, Count> cast(const Packet<From, Count>& x,
                                          const Shared& shared) const {
    if constexpr (kLooksUp) {
      Packet<To, Count> y;
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; ++i) y.at[i] = shared.at[x.at[i]];
      return y;
    } else {
      return cast_packet<To>(x, cast_rules);
    }
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared& shared) const {
    if (kPacket > 1 && thread.block == 0 && thread.index < ragged) {
      const int64_t at = int64_t{packets} * kPacket + thread.index;
      write(dst + at * To::bytes, cast(read<Packet<From, 1>>(src + at * From::bytes), shared));
    }
    const Turns<kInFlight> turns(thread, packets);
    if (turns.is_idle) return;
    In in[kInFlight];
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      in[i] = read<In>(src + turns.at[i] * sizeof(In));
    }
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      write(dst + turns.at[i] * sizeof(Out), cast(in[i], shared));
    }
  }
};

}  // namespace typedcopy::device

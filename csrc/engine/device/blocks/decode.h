// The device kernel that decodes a block format.
#pragma once

#include "engine/blocks/codec.h"
#include "engine/device/core/indexer.h"
#include "engine/device/core/packet.h"

namespace typedcopy::device {

// A thread's unit is `Count` elements, which lie in one block and move in one access.
template <class B, class To, int Count>
struct DecodingBlocks {
  using Element = typename B::Element;
  using Codes = Word<Count / blocks::kPerByte<B>>;
  static constexpr int kInFlight = Count * To::bytes == kPacketBytes ? 4 : 1;

  blocks::Run run;
  uint32_t units;
  Divisor<uint32_t> units_in_block;

  explicit DecodingBlocks(const blocks::Run& run)
      : run(run), units(run.elements() / Count), units_in_block(run.length / Count) {}
  int64_t blocks() const { return Turns<kInFlight>::blocks(units); }

  // A look-up is shorter than any arithmetic. There are no more codes than threads, so each thread
  // fills at most one entry of the table.
  struct Shared {
    float values[1 << Element::bits];
  };
  static_assert(kThreads >= 256);

  TYPEDCOPY_INLINE void load(Thread thread, Shared& shared) const {
    if (thread.index < 1 << Element::bits)
      shared.values[thread.index] = blocks::value_of<Element>(uint32_t(thread.index));
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared& shared) const {
    const Turns<kInFlight> turns(thread, units);
    if (turns.is_idle) return;
    uint32_t own_blocks[kInFlight];
    Codes codes[kInFlight];
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      own_blocks[i] = units_in_block.divide(turns.at[i]);
      codes[i] = read<Codes>(run.codes + turns.at[i] * sizeof(Codes));
    }
    blocks::Restoring restorings[kInFlight];
    run.restore<B>(own_blocks, restorings);
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      Packet<format::Float32, Count> x;
      TYPEDCOPY_DEVICE_UNROLL for (int k = 0; k < Count; ++k) {
        const float value = shared.values[codes[i] >> blocks::shift_of<B>(k) & kAllBits<Element>];
        x.at[k] = bits_as<uint32_t>(
            blocks::restored<B>(value, restorings[i].factor, restorings[i].zero_point));
      }
      write(run.values + turns.at[i] * sizeof(Packet<To, Count>), cast_to<To>(x));
    }
  }

 private:
  // Any NaN will do here, so the result is kept even where try_cast returns false.
  template <class F>
  TYPEDCOPY_INLINE static Packet<F, Count> cast_to(const Packet<format::Float32, Count>& x) {
    Packet<F, Count> y;
    try_cast(x, y, {});
    return y;
  }
};

}  // namespace typedcopy::device

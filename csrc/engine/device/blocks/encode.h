// The device kernel that encodes a block format. It needs nothing of a backend but `launch`.
#pragma once

#include <algorithm>

#include "engine/blocks/codec.h"
#include "engine/device/core/indexer.h"
#include "engine/device/core/packet.h"

namespace typedcopy::device {

// A thread's unit is `Count` adjacent elements. If that is a whole block, the thread is on its own.
// Otherwise a group of threads shares a block. Each leaves its extremes and its first unit in
// shared memory, so that only its further units have to be read a second time. Only a kernel that
// `IsGeneral` can round at random, or search for a scale.
template <class B, class From, int Count, bool IsGeneral = false>
struct EncodingBlocks {
  static constexpr bool kIsAlone = B::traits.length == Count;
  static constexpr int kPacket = std::min(Count, kPacketBytes / From::bytes);
  static constexpr int kPackets = Count / kPacket;
  // A larger group spends longer on combining its extremes; a smaller one on waiting for memory.
  static constexpr uint32_t kSmallGroup = 8, kMaxGroup = 32;

  using Element = typename B::Element;
  using Floats = Packet<format::Float32, Count>;
  using Unit = Packets<From, kPacket, kPackets>;
  using Searched = std::conditional_t<IsGeneral, From, void>;
  using Codes = Packet<Raw<1>, Count / blocks::kPerByte<B>>;
  using Extremes = blocks::Extremes<uint32_t>;

  blocks::Run run;
  uint32_t units, group;  // for each block
  uint32_t groups;        // in a thread block
  Divisor<uint32_t> by_group;

  explicit EncodingBlocks(const blocks::Run& run)
      : run(run),
        units(run.length / Count),
        group(std::clamp(units / 4, std::min(units, +kSmallGroup), +kMaxGroup)),
        groups(kThreads / group),
        by_group(group) {}
  int64_t blocks() const { return (run.blocks - 1) / groups + 1; }

  struct Gathered {
    Packet<From, kPacket> first[kPackets][kThreads];
    alignas(sizeof(Extremes)) Extremes extremes[kThreads];
  };
  using Shared = std::conditional_t<kIsAlone, Unshared::Shared, Gathered>;

  TYPEDCOPY_INLINE void load(Thread thread, Shared& shared) const {
    if constexpr (!kIsAlone) {
      const Place place = place_of(thread);
      if (place.is_idle) return;
      const Unit first = unit_at(place.block * units + place.member);
      Extremes extremes = extremes_of(first, {});
      TYPEDCOPY_DEVICE_LOOP for (uint32_t i = place.member + group; i < units; i += group) {
        extremes = extremes_of(unit_at(place.block * units + i), extremes);
      }
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kPackets; ++i) {
        shared.first[i][thread.index] = first.at[i];
      }
      shared.extremes[thread.index] = extremes;
    }
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared& shared) const {
    const Place place = place_of(thread);
    if (place.is_idle) return;
    Unit unit;
    Extremes extremes{};
    if constexpr (kIsAlone) {
      unit = unit_at(place.block);
      extremes = extremes_of(unit, extremes);
    } else {
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kPackets; ++i) {
        unit.at[i] = shared.first[i][thread.index];
      }
      const uint32_t leader = thread.index - place.member;
      TYPEDCOPY_DEVICE_LOOP for (uint32_t i = leader; i < leader + group; ++i) {
        const Extremes other = shared.extremes[i];
        extremes.above = std::max(extremes.above, other.above);
        if (blocks::kHasTwoSides<B>) extremes.below = std::max(extremes.below, other.below);
      }
    }
    const auto scaling =
        run.scale<B, Searched>(place.block, extremes, /*writes=*/place.member == 0);
    TYPEDCOPY_DEVICE_LOOP for (uint32_t i = place.member;;) {
      const uint32_t index = kIsAlone ? place.block : place.block * units + i;
      const Codes codes =
          codes_of(scaled(widened(unit), index, extremes, scaling), scaling.has_nan_scale);
      write(run.codes + index * sizeof(Codes), codes);
      i += group;
      if (kIsAlone || i >= units) return;
      unit = unit_at(place.block * units + i);
    }
  }

 private:
  struct Place {
    uint32_t block, member;
    bool is_idle;
  };

  TYPEDCOPY_INLINE Place place_of(Thread thread) const {
    uint32_t number = thread.index;
    const uint32_t member = kIsAlone ? 0 : by_group.split(number);
    const uint32_t block = uint32_t(thread.block) * groups + number;
    return {block, member, number >= groups || block >= uint32_t(run.blocks)};
  }

  TYPEDCOPY_INLINE Unit unit_at(uint32_t index) const {
    return read<Unit>(run.values + index * sizeof(Unit));
  }

  // Any NaN will do here, so the result is kept even where try_cast returns false.
  TYPEDCOPY_INLINE static Floats widened(const Unit& unit) {
    Floats x;
    try_cast(join(unit), x, {});
    return x;
  }

  TYPEDCOPY_INLINE static Extremes extremes_of(const Unit& unit, Extremes so_far) {
    const auto x = widened(unit);
    if constexpr (blocks::kHasTwoSides<B>) {
      // As unsigned integers, the floats below 0 are the greatest.
      uint32_t greatest = 0;
      TYPEDCOPY_DEVICE_UNROLL for (const uint32_t bits : x.at) {
        so_far.above = lanes::larger(so_far.above, bits);
        greatest = std::max(greatest, bits);
      }
      so_far.below = lanes::larger(so_far.below, greatest ^ kSign32);
    } else {
      TYPEDCOPY_DEVICE_UNROLL for (const uint32_t bits : x.at) blocks::include<B>(so_far, bits);
    }
    return so_far;
  }

  // Scales the unit with that `index`, so that all that remains is to take the nearest codes.
  TYPEDCOPY_INLINE Floats scaled(Floats x, uint32_t index, Extremes extremes,
                                 const blocks::Scaling& scaling) const {
    const auto apply = [&](auto f) {
      TYPEDCOPY_DEVICE_UNROLL for (uint32_t& bits : x.at) {
        bits = bits_as<uint32_t>(f(bits_as<float>(bits)));
      }
    };
    const bool divides =
        !blocks::kCanAvoidDivision<B> || blocks::needs_division(extremes.amax(), scaling.by);
    if (IsGeneral && run.is_random && blocks::kMultipliesAtRandom<B> && !divides) {
      const float reciprocal = 1 / scaling.by;
      apply(
          [&](float v) { return blocks::scaled_by_product<B>(v, reciprocal, scaling.zero_point); });
    } else if (IsGeneral || divides) {
      apply([&](float v) { return blocks::scaled<B>(v, scaling.by, scaling.zero_point); });
    } else {
      const float reciprocal = 1 / scaling.by;
      apply([&](float v) {
        return blocks::scaled_by_reciprocal<B>(
            v, scaling.by, reciprocal, scaling.zero_point,
            [](float a, float b, float c) { return fmaf(a, b, c); });
      });
    }
    if (scaling.bound < INFINITY) [[unlikely]] {
      const blocks::Interval allowed = blocks::allowed_values<B>(scaling);
      apply([&](float v) { return fused::clamp(v, allowed.low, allowed.high); });
    }
    if (IsGeneral && run.is_random) {
      uint64_t position = run.position + index * Count;
      apply([&](float v) {
        return blocks::value_of<Element>(
            blocks::code_at_random<Element>(v, noise_at(run.seed, position++)));
      });
    }
    return x;
  }

  TYPEDCOPY_INLINE static Codes codes_of(const Floats& x, bool has_nan_scale) {
    constexpr int kPerWord = std::min(Count, 4 * blocks::kPerByte<B>);
    using Words = Packet<Raw<kPerWord / blocks::kPerByte<B>>, Count / kPerWord>;
    Words words{};
    if constexpr (IsFloat<Element> && Element::bits == 8) {
      Packet<Element, Count> codes;
      // The cast saturates, so it fails only for NaN. A block with a NaN scale is zeroed below.
      try_cast(x, codes, {});
      words = bits_as<Words>(codes);
    } else if constexpr (IsInteger<Element> && blocks::kPerByte<B> == 2) {
      // The sums are added up whole. What they have above their low bits comes to a constant.
      constexpr float kZero = blocks::kRounder + blocks::kReachBelow<Element>;
      constexpr uint32_t kEach = 0x11111111 >> (32 - 4 * kPerWord);
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; ++i) {
        const float sum =
            fminf(fmaxf(bits_as<float>(x.at[i]) + kZero, blocks::kRounder), blocks::kRounder + 15);
        words.at[i / kPerWord] += bits_as<uint32_t>(sum) << blocks::shift_of<B>(i % kPerWord);
      }
      TYPEDCOPY_DEVICE_UNROLL for (auto& word : words.at) {
        word = (word - blocks::bits_of(blocks::kRounder) * kEach) ^
               blocks::kCodeOfLeast<Element> * kEach;
      }
    } else {
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; ++i) {
        words.at[i / kPerWord] += blocks::code_of<Element>(bits_as<float>(x.at[i]))
                                  << blocks::shift_of<B>(i % kPerWord);
      }
    }
    TYPEDCOPY_DEVICE_UNROLL for (auto& word : words.at) {
      word = has_nan_scale ? blocks::kZeroCodes<B> * 0x01010101u : word;
    }
    return bits_as<Codes>(words);
  }
};

}  // namespace typedcopy::device

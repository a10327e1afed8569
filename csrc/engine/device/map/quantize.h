// The device kernel that finds each block's scale and encodes the block, and reads it only once.
#pragma once

#include "engine/device/map/fold.h"
#include "engine/device/map/operand.h"
#include "engine/device/map/quantize_plan.h"

namespace typedcopy::device {

// A group of threads serves one block of elements. A backend's `fold_for_all` combines the results
// of `partial` in the group, and calls `finish` in every thread, with that thread's own `Held`.
template <fused::Round R, class F>
struct Quantizing {
  using Function = fused::Divide<float, R>;
  using Value = float;
  static constexpr int kPacket = kPacketBytes / F::bytes;
  static constexpr int kMaxLoads = kMaxHeld / kPacket;

  QuantizePlan plan;
  Function encode;
  fused::ScaleOfAmax<float> scale_of;
  float largest;
  TorchCastRules cast_rules;
  AnyOperand codes;
  const char* src;
  char *scales, *amaxes;
  NoiseStart noise;

  Quantizing(const QuantizePlan& plan, const Map& map, const Scaling& scaling)
      : plan(plan),
        encode(map.parameters.get<Function>()),
        scale_of{scaling.rule},
        largest(scaling.largest),
        cast_rules(map.operands[fused::kDst].cast_rules),
        codes(map, fused::kDst, kPacket),
        src(map.operands[fused::kSrc].data),
        scales(map.operands[fused::kScale].data),
        amaxes(scaling.amaxes),
        noise(kIsRandom ? map.operands[kNoise].constant.get<NoiseStart>() : NoiseStart{}) {}
  int64_t blocks() const { return plan.blocks(plan.outer.count()); }

  struct Held {
    Packet<F, kPacket> at[kMaxLoads];
  };

  TYPEDCOPY_INLINE static float combine(float a, float b) { return larger_magnitude(a, b); }

  TYPEDCOPY_INLINE float partial(Thread thread, Held& held) const {
    if (plan.number(thread) >= plan.outer.count()) return 0;
    const char* const block = src + plan.outer.locate(plan.number(thread)).of[fused::kSrc][0];
    return plan.loads > kMaxLoads / 2 ? gather<kMaxLoads>(block, thread, held)
                                      : gather<kMaxLoads / 2>(block, thread, held);
  }

  TYPEDCOPY_INLINE void finish(Thread thread, const Held& held, float amax) const {
    if (plan.number(thread) >= plan.outer.count()) return;
    const auto block = plan.outer.locate(plan.number(thread));
    const uint64_t offset = block.of[fused::kScale][0];
    const float scale = amaxes ? read<float>(scales + offset) : scale_of(amax, largest);
    char* const results = amaxes ? amaxes : scales;
    if (plan.member(thread) == 0) write(results + offset, amaxes ? amax : scale);
    const bool divides = fused::needs_division(bits_as<uint32_t>(amax), scale);
    const float reciprocal = 1 / scale;
    AnyOperand dst = codes;
    dst.data += block.of[fused::kDst][0];
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kMaxLoads; ++i) {
      const uint32_t packet = plan.member(thread) + i * plan.group;
      if (packet >= plan.within.count()) return;
      const auto offsets = plan.within.locate(packet);
      const uint64_t position = noise.position + block.of[kNoise][0] + offsets.of[kNoise][0];
      auto values = cast_packet<format::Float32>(held.at[i], cast_rules);
      const auto apply = [&](auto code_of) {
        TYPEDCOPY_DEVICE_UNROLL for (int k = 0; k < kPacket; ++k) {
          const Noise bits =
              kIsRandom ? noise_at(noise.seed, position + k * plan.position_step) : 0;
          values.at[k] = bits_as<uint32_t>(code_of(bits_as<float>(values.at[k]), bits));
        }
      };
      if (divides) [[unlikely]] {
        apply([&](float x, Noise bits) { return divided(x, scale, bits); });
      } else {
        apply([&](float x, Noise bits) { return multiplied(x, scale, reciprocal, bits); });
      }
      dst.store<float, kPacket, 1, /*MaxBytes=*/1>(values, offsets.of[fused::kDst], cast_rules);
    }
  }

 private:
  static constexpr bool kIsRandom = R == fused::Round::AtRandom;

  TYPEDCOPY_INLINE float divided(float x, float scale, Noise bits) const {
    if constexpr (kIsRandom) {
      return encode(x, scale, bits);
    } else {
      return encode(x, scale);
    }
  }

  // Gives the same code for a block that needs no division. That has no NaN to pass on.
  TYPEDCOPY_INLINE float multiplied(float x, float scale, float reciprocal, Noise bits) const {
    x = fused::quotient_by_reciprocal(x, scale, reciprocal,
                                      [](float a, float b, float c) { return fmaf(a, b, c); });
    x = fminf(fmaxf(x, float(encode.low)), float(encode.high));
    if constexpr (R == fused::Round::ToInteger) return x + 0x1.8p23f - 0x1.8p23f;
    return fused::rounded<R>(x, encode, bits);
  }

  template <int Loads>
  TYPEDCOPY_INLINE float gather(const char* block, Thread thread, Held& held) const {
    uint32_t packets[Loads];
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Loads; ++i) {
      packets[i] =
          std::min(plan.member(thread) + i * uint32_t(plan.group), plan.within.count() - 1);
    }
    const auto offsets = plan.within.locate(packets);
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Loads; ++i) {
      held.at[i] = read<Packet<F, kPacket>>(block + offsets.of[fused::kSrc][i]);
    }
    uint32_t amax = 0;  // as bits of F, so that only one value is widened
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Loads * kPacket; ++i) {
      amax = std::max(amax, held.at[i / kPacket].at[i % kPacket] & F::magnitude);
    }
    return to_computed<float, F>(amax);
  }
};

// The quantiser for a backend that has only `launch`. A thread cannot keep registers from `load` to
// `store`, so it reads its elements twice.
template <class Kernel>
struct ReadingTwice : Kernel {
  using Kernel::Kernel;

  struct Shared {
    typename Kernel::Value partials[kMaxBlockSize];
  };

  TYPEDCOPY_INLINE void load(Thread thread, Shared& shared) const {
    typename Kernel::Held held;
    for (int i = thread.index; i < this->plan.block_size; i += kThreads) {
      shared.partials[i] = this->partial({thread.block, i}, held);
    }
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared& shared) const {
    typename Kernel::Held held{};
    for (int i = thread.index; i < this->plan.block_size; i += kThreads) {
      auto total = this->partial({thread.block, i}, held);
      const auto* const group = shared.partials + i - this->plan.member({thread.block, i});
      for (int k = 0; k < this->plan.group; ++k) total = Kernel::combine(total, group[k]);
      this->finish({thread.block, i}, held, total);
    }
  }
};

}  // namespace typedcopy::device

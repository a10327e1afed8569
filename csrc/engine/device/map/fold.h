// The device kernel of a fold.
#pragma once

#include "engine/device/core/stored_type.h"
#include "engine/device/map/fold_plan.h"
#include "scalar/number.h"

namespace typedcopy::device {

// The larger of two magnitudes. Their bits, as integers, have the same order, with NaN above all.
template <class T>
TYPEDCOPY_INLINE T larger_magnitude(T a, T b) {
  using Code = typename FormatOf<T>::Code;
  return bits_as<T>(std::max(bits_as<Code>(a), bits_as<Code>(b)));
}

// A backend's `fold` calls `partial` in every thread, combines the results within each group, and
// calls `finish` in the group's first thread.
template <Fold Op, class F>
struct Folding {
  using Value = std::conditional_t<IsFloat<F> || IsComplex<F>, Computed<F>,
                                   std::conditional_t<F::bytes == 8, double, float>>;
  static constexpr int kPacket = kPacketBytes / F::bytes;

  FoldPlan plan;
  AnyStoredType stored;
  Divisor<uint64_t> outputs;

  explicit Folding(const FoldPlan& plan)
      : plan(plan), stored(plan.stored), outputs(plan.outputs.count()) {}
  int64_t blocks() const { return plan.blocks(plan.outputs.count() * plan.parts); }

  TYPEDCOPY_INLINE static Value combine(Value a, Value b) {
    if constexpr (Op == Fold::Sum) {
      return a + b;
    } else {
      return larger_magnitude(a, b);
    }
  }

  struct Share {
    uint64_t part;
    uint64_t dst, src;
  };

  TYPEDCOPY_INLINE Share share(Thread thread) const {
    uint64_t part = plan.number(thread);
    uint64_t output = part;
    if (plan.parts == 1) {
      part = output >= plan.outputs.count() ? 1 : 0;  // a spare group gets a part past the last
    } else {
      output = outputs.split(part);
    }
    const auto offsets = plan.outputs.locate(output);
    return {part, offsets.of[0][0], offsets.of[1][0]};
  }

  template <int Count>
  TYPEDCOPY_INLINE Value absorb(Value total, Packet<F, Count> x) const {
    if (stored.plain_id < 0) {
      TYPEDCOPY_DEVICE_UNROLL for (Storage<F>& bits : x.at) bits = stored.with_signs<F>(bits);
    }
    const auto values = cast_packet<FormatOf<Value>>(x, {});
    TYPEDCOPY_DEVICE_UNROLL for (auto bits : values.at) {
      if constexpr (Op == Fold::Amax) bits &= FormatOf<Value>::magnitude;
      total = combine(total, bits_as<Value>(bits));
    }
    return total;
  }

  // `Unit` is what one load reads.
  template <class Unit, int InFlight>
  TYPEDCOPY_INLINE Value gather(const char* src, uint64_t first, int count) const {
    Value total = 0;
    TYPEDCOPY_DEVICE_LOOP for (; count > 0; count -= InFlight, first += InFlight * plan.group) {
      uint64_t turns[InFlight];
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < InFlight; ++i) {
        turns[i] = first + (i < count ? i * plan.group : 0);  // no branch, as in Turns
      }
      const auto offsets = plan.within.locate(turns);
      Unit units[InFlight];
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < InFlight; ++i) {
        units[i] = read<Unit>(src + offsets.of[0][i]);
      }
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < InFlight; ++i) {
        using Elements = Packet<F, sizeof(Unit) / F::bytes>;
        const Value more = absorb(total, bits_as<Elements>(units[i]));
        total = i < count ? more : total;
      }
    }
    return total;
  }

  TYPEDCOPY_INLINE Value partial(Thread thread) const {
    const auto [part, dst, src] = share(thread);
    const uint64_t first = part * (plan.group * plan.loads) + plan.member(thread);
    if (first >= plan.within.count()) return 0;
    const uint64_t left = ((plan.within.count() - first - 1) >> plan.shift) + 1;
    const int count = std::min<uint64_t>(left, plan.loads);
    if (!plan.packed) return gather<Storage<F>, 4>(plan.src + src, first, count);
    if (F::bytes == 1 || count <= 2)
      return gather<Packet<F, kPacket>, 2>(plan.src + src, first, count);
    return gather<Packet<F, kPacket>, 4>(plan.src + src, first, count);
  }

  TYPEDCOPY_INLINE void finish(Thread thread, Value total) const {
    const auto [part, dst, src] = share(thread);
    if (part < uint64_t(plan.parts)) write(plan.dst + dst + part * sizeof(Value), total);
  }
};

// The fold for a backend that has only `launch`. Its kThreads threads stand in for a thread block
// of any size, and combine their results through shared memory.
template <class Kernel>
struct ThroughSharedMemory : Kernel {
  using Kernel::Kernel;

  struct Shared {
    typename Kernel::Value partials[kMaxBlockSize];
  };

  TYPEDCOPY_INLINE void load(Thread thread, Shared& shared) const {
    for (int i = thread.index; i < this->plan.block_size; i += kThreads) {
      shared.partials[i] = this->partial({thread.block, i});
    }
  }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared& shared) const {
    const int group = this->plan.group;
    for (int i = thread.index * group; i < this->plan.block_size; i += kThreads * group) {
      auto total = shared.partials[i];
      for (int k = 1; k < group; ++k) total = Kernel::combine(total, shared.partials[i + k]);
      this->finish({thread.block, i}, total);
    }
  }
};

}  // namespace typedcopy::device

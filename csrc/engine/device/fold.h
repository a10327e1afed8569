// The device kernel of a fold.
#pragma once

#include "engine/device/fold_plan.h"
#include "engine/device/kernels.h"
#include "formats/number.h"

namespace typedcopy::device {

// A backend's `fold` combines the `partial` of each group's threads, and has the first `finish`.
template <Fold Op, class F>
struct Folding {
  using Value = std::conditional_t<IsFloat<F> || IsComplex<F>, Computed<F>,
                                   std::conditional_t<F::bytes == 8, double, float>>;
  static constexpr int kInFlight = F::bytes == 1 ? 1 : 4;

  FoldPlan plan;
  Divisor outputs;

  explicit Folding(const FoldPlan& plan)
      : plan(plan), outputs(plan.outputs, plan.outputs * plan.parts + kMaxBlockSize) {}
  int64_t blocks() const {
    return ceil_div(plan.outputs * plan.parts, plan.block_size / plan.group);
  }

  TYPEDCOPY_INLINE static Value combine(Value a, Value b) {
    if constexpr (Op == Fold::Sum) {
      return a + b;
    } else {
      return math::max(a, fabs(b));
    }
  }

  // False for a group beyond the last.
  TYPEDCOPY_INLINE bool find(Thread thread, int64_t& output, int64_t& part) const {
    part = thread.block * (plan.block_size / plan.group) + thread.index / plan.group;
    output = outputs.split(part);
    return part < plan.parts;
  }

  // `Unit` is an array of elements, or a Packet of them.
  template <class Unit>
  TYPEDCOPY_INLINE Value gather(int64_t first, int64_t end) const {
    Value total = 0;
    TYPEDCOPY_DEVICE_LOOP for (; first < end; first += kInFlight * plan.group) {
      Unit units[kInFlight] = {};
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (first + i * plan.group >= end) continue;
        int64_t dst, src;
        plan.indexer.locate(first + i * plan.group, dst, src);
        units[i] = read<Unit>(plan.src + src);
      }
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
        if (first + i * plan.group >= end) continue;
        TYPEDCOPY_DEVICE_UNROLL for (const Storage<F> x : units[i].at) {
          const Signs signs = plan.signs;
          total = combine(total,
                          to_computed<Value, F>(with_signs<F>(x, signs.negated, signs.conjugated)));
        }
      }
    }
    return total;
  }

  TYPEDCOPY_INLINE Value partial(Thread thread) const {
    struct Single {
      Storage<F> at[1];
    };
    int64_t output, part;
    if (!find(thread, output, part)) return 0;
    const int64_t row = output * plan.length, span = plan.group * plan.loads;
    const int64_t first = row + part * span + thread.index % plan.group;
    const int64_t end = row + math::min((part + 1) * span, plan.length);
    return plan.packed ? gather<Packet<F, 16 / F::bytes>>(first, end) : gather<Single>(first, end);
  }

  TYPEDCOPY_INLINE void finish(Thread thread, Value total) const {
    int64_t output, part, dst, src;
    if (!find(thread, output, part)) return;
    plan.indexer.locate(output * plan.length, dst, src);
    write(plan.dst + dst + part * sizeof(Value), total);
  }
};

// For a backend that has only `launch`: kThreads threads play a block of any size, and combine
// through shared memory.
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

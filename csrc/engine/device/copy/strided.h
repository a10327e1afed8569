// The kernels that follow dst through memory, and find each element of src by its strides.
#pragma once

#include "engine/device/copy/plan.h"
#include "engine/device/copy/sized_cast.h"

namespace typedcopy::device {

// dst is written in packets of `Count`. Unless src has runs too, their elements are read singly.
template <class Cast, int Count>
struct Strided : Unshared {
  using In = Packet<typename Cast::From, Count>;
  using One = Packet<typename Cast::From, 1>;
  static constexpr int kInFlight = Count > 1 ? std::min(4, 16 / Count) : Cast::kWidest <= 4 ? 8 : 4;

  char* dst;
  const char* src;
  Cast cast;
  bool gathers;
  uint32_t step;  // in src, within a packet
  Indexer<uint32_t, 2> indexer;

  Strided(const CopyPlan& plan, const Cast& cast)
      : dst(plan.dst),
        src(plan.src),
        cast(cast),
        gathers(plan.pattern != Pattern::Rows),
        step(plan.cols.src),
        indexer(plan.indexer) {}
  int64_t blocks() const { return Turns<kInFlight>::blocks(indexer.count()); }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared&) const {
    const Turns<kInFlight> turns(thread, indexer.count());
    if (turns.is_idle) return;
    const auto offsets = indexer.locate(turns.at);
    Packets<typename Cast::From, Count, kInFlight> in;
    if (Count > 1 && gathers) {
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
        TYPEDCOPY_DEVICE_UNROLL for (int k = 0; k < Count; ++k) {
          in.at[i].at[k] = read<One>(src + (offsets.of[kFrom][i] + k * step)).at[0];
        }
      }
    } else {
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
        in.at[i] = read<In>(src + offsets.of[kFrom][i]);
      }
    }
    const auto out = cut<Count>(cast(join(in)));
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kInFlight; ++i) {
      write(dst + offsets.of[kTo][i], out.at[i]);
    }
  }
};

// The kernel of last resort. It moves each element in halves, so a complex one need be aligned only
// to its parts. It can also keep the order of the writes, by doing them all in one thread.
template <class Cast>
struct Elementwise : Unshared {
  template <class F>
  struct Halves {
    Word<(F::bytes + 1) / 2> at[std::min(2, F::bytes)];
  };
  using In = Halves<typename Cast::From>;
  using Out = Halves<typename Cast::To>;

  char* dst;
  const char* src;
  Cast cast;
  uint32_t each;  // elements for a thread
  Indexer<uint32_t, 2> indexer;

  Elementwise(const CopyPlan& plan, const Cast& cast)
      : dst(plan.dst),
        src(plan.src),
        cast(cast),
        each(plan.ordered ? plan.indexer.count() : 1),
        indexer(plan.indexer) {}
  int64_t blocks() const { return Turns<1>::blocks(indexer.count() / each); }

  TYPEDCOPY_INLINE void store(Thread thread, const Shared&) const {
    const int64_t first = (thread.block * kThreads + thread.index) * each;
    if (first >= indexer.count()) return;
    TYPEDCOPY_DEVICE_LOOP for (uint32_t i = 0; i < each; ++i) {
      const auto offsets = indexer.locate(uint32_t(first) + i);
      const In in = read<In>(src + offsets.of[kFrom][0]);
      const auto out = cast.one(bits_as<Storage<typename Cast::From>>(in));
      write(dst + offsets.of[kTo][0], bits_as<Out>(out));
    }
  }
};

}  // namespace typedcopy::device

// A run of elements in consecutive registers. Changing their width changes the register count.
#pragma once

#include "engine/cpu/simd/vector/vector.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <int Count>
struct Batch {
  Register part[Count];
};

template <int Count>
TYPEDCOPY_INLINE Batch<Count> load_batch(const char* from) {
  Batch<Count> x;
  TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i) x.part[i] = load(from + i * kVectorBytes);
  return x;
}

template <int Count>
TYPEDCOPY_INLINE void store_batch(char* to, const Batch<Count>& x) {
  TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i) store(to + i * kVectorBytes, x.part[i]);
}

template <int Count>
TYPEDCOPY_INLINE void stream_batch(char* to, const Batch<Count>& x) {
  TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i)
      store_streaming(to + i * kVectorBytes, x.part[i]);
}

// Applies f to each register, seen as lanes of T.
template <class T, int Count, class F>
TYPEDCOPY_INLINE Batch<Count> each(const Batch<Count>& x, F f) {
  Batch<Count> y;
  TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i) y.part[i] = Register(f(as<T>(x.part[i])));
  return y;
}

// Makes two registers of each one.
template <int Count, class Low, class High>
TYPEDCOPY_INLINE Batch<2 * Count> split(const Batch<Count>& x, Low low, High high) {
  Batch<2 * Count> y;
  TYPEDCOPY_UNROLL for (int i = 0; i < Count; ++i) {
    y.part[2 * i] = low(x.part[i]);
    y.part[2 * i + 1] = high(x.part[i]);
  }
  return y;
}

// Makes one register of each two.
template <int Count, class F>
TYPEDCOPY_INLINE Batch<Count / 2> merge(const Batch<Count>& x, F f) {
  Batch<Count / 2> y;
  TYPEDCOPY_UNROLL for (int i = 0; i < Count / 2; ++i) {
    y.part[i] = f(x.part[2 * i], x.part[2 * i + 1]);
  }
  return y;
}

template <int Count>
TYPEDCOPY_INLINE bool any_bit(const Batch<Count>& x) {
  Register all = x.part[0];
  TYPEDCOPY_UNROLL for (int i = 1; i < Count; ++i) all |= x.part[i];
  return any_bit(all);
}

// Makes lanes of twice the width, whose halves are what `low` and `high` make of each register. The
// batch must have been through `spread`.
template <int Width, int Count, class Low, class High>
TYPEDCOPY_INLINE Batch<2 * Count> zip(const Batch<Count>& x, Low low, High high) {
  return split(
      x, [=](Register v) { return zip_slots<Width, 0>(low(v), high(v)); },
      [=](Register v) { return zip_slots<Width, 1>(low(v), high(v)); });
}

template <int Half>
struct PickSlotsInTurn {
  static constexpr int of(int i, int lanes) {
    const int slot = Half * kSlots + i / 2;
    return slot % 2 * lanes + slot / 2 * 2 + i % 2;
  }
};

// The slots of the two registers, alternating.
TYPEDCOPY_INLINE Batch<2> slots_in_turn(Register a, Register b) {
  return {
      {shuffle<uint64_t, PickSlotsInTurn<0>>(a, b), shuffle<uint64_t, PickSlotsInTurn<1>>(a, b)}};
}

template <int Slot>
struct PickSlotOfSecond {
  static constexpr int of(int i, int lanes) { return i + (i * kSlots / lanes == Slot ? lanes : 0); }
};

// A register whose slot i is slot i of the register `of(i)`.
template <int Last = kSlots - 1, class Of>
TYPEDCOPY_INLINE Floats by_slot(Of of) {
  if constexpr (Last == 0) {
    return of(0);
  } else {
    return shuffle<float, PickSlotOfSecond<Last>>(by_slot<Last - 1>(of), of(Last));
  }
}

template <int Ratio, int Count>
TYPEDCOPY_INLINE Batch<Count> spread(const Batch<Count>& x) {
  return each<long long>(x, [](Register v) { return spread<Ratio>(v); });
}

template <int Ratio, int Count>
TYPEDCOPY_INLINE Batch<Count> collect(const Batch<Count>& x) {
  return each<long long>(x, [](Register v) { return collect<Ratio>(v); });
}

template <int To, int From, int Count>
TYPEDCOPY_INLINE auto pack_in_slots(const Batch<Count>& x) {
  if constexpr (To == From) {
    return x;
  } else {
    return pack_in_slots<To, From / 2>(
        merge(x, [](Register a, Register b) { return pack_slots<From>(a, b); }));
  }
}

template <int To, int From, bool Signed, int Count>
TYPEDCOPY_INLINE auto resize_in_slots(const Batch<Count>& x) {
  if constexpr (To == From) {
    return x;
  } else if constexpr (kSet.packs && To == 1 && From == 4) {
    return pack_in_slots<1, 4>(each<uint32_t>(x, [](Vector<uint32_t> v) { return v & 0xff; }));
  } else if constexpr (To < From) {
    return resize_in_slots<To, From / 2, Signed>(
        merge(x, [](Register a, Register b) { return unzip_slots<From / 2, 0>(a, b); }));
  } else {
    return resize_in_slots<To, 2 * From, Signed>(split(
        x, [](Register v) { return extend_slots<From, Signed, 0>(v); },
        [](Register v) { return extend_slots<From, Signed, 1>(v); }));
  }
}

// Lanes of `From` bytes as lanes of `To`: extended, or cut to their low bytes.
template <int To, int From, bool Signed = false, int Count>
TYPEDCOPY_INLINE auto resize(const Batch<Count>& x) {
  if constexpr (To == From) {
    return x;
  } else if constexpr (To < From) {
    return collect<From / To>(resize_in_slots<To, From, Signed>(x));
  } else {
    return resize_in_slots<To, From, Signed>(spread<To / From>(x));
  }
}

// `resize`, for values that are known to fit.
template <int To, int From, int Count>
TYPEDCOPY_INLINE auto pack(const Batch<Count>& x) {
  return collect<From / To>(pack_in_slots<To, From>(x));
}

// A byte for each element of `Width` bytes, zero exactly if the element is. `collect` must follow.
template <int Width, int Count>
TYPEDCOPY_INLINE auto squeeze(const Batch<Count>& x) {
  if constexpr (Width == 1) {
    return x;
  } else {
    return squeeze<Width / 2>(merge(x, [](Register a, Register b) { return squeeze_slots(a, b); }));
  }
}

// A byte for each element of `Width` bytes, with the element's high bit. `collect` must follow.
template <int Width, int Count>
TYPEDCOPY_INLINE auto signs_of(const Batch<Count>& x) {
  if constexpr (Width == 1) {
    return x;
  } else {
    return signs_of<Width / 2>(merge(x, [](Register a, Register b) { return sign_slots(a, b); }));
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// Finds the extremes of many blocks at once. Each block is folded into one register, and then a
// tree of shuffles folds as many registers as one has lanes, at three instructions for each.
#pragma once

#include <array>

#include "engine/cpu/simd/blocks/chunks.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// Which elements count: see blocks::Extremes. The lowest is the largest as an unsigned integer, and
// the highest as a signed one.
enum class Side { Either, Above, Below };

template <int Width, Side S>
struct Largest {
  using Unsigned = Word<Width>;
  using Lanes =
      Vector<std::conditional_t<S == Side::Below, Unsigned, std::make_signed_t<Unsigned>>>;
  static constexpr Unsigned kSign = 1u << (8 * Width - 1);

  TYPEDCOPY_INLINE static Register key(Register x) {
    return S == Side::Either ? x & ~splat(kSign) : x;
  }

  // The magnitude that the largest key stands for, or 0 if no element is on this side.
  TYPEDCOPY_INLINE static Register magnitude(Register key) {
    if constexpr (S == Side::Below) return of(key, splat(kSign)) ^ splat(kSign);
    return S == Side::Above ? of(key, Register{}) : key;
  }

  TYPEDCOPY_INLINE static Register of(Register a, Register b) {
    return Register(max(Lanes(a), Lanes(b)));
  }

  template <int Parity>
  struct PickEveryOtherSlot {
    static constexpr int of(int i, int) { return (i / 2 * 2 + Parity) * 2 + i % 2; }
  };

  // Folds `Count` registers into one. With kLanes of them, its 32-bit lane i is that of part(i).
  template <int Count, class Part>
  TYPEDCOPY_INLINE static Register of_each(Part part, int first = 0) {
    if constexpr (Count == 1) {
      return part(first);
    } else {
      const Register a = of_each<Count / 2>(part, first);
      const Register b = of_each<Count / 2>(part, first + Count / 2);
      if constexpr (Count <= 4) return of(unzip_slots<4, 0>(a, b), unzip_slots<4, 1>(a, b));
      return of(shuffle<uint64_t, PickEveryOtherSlot<0>>(a, b),
                shuffle<uint64_t, PickEveryOtherSlot<1>>(a, b));
    }
  }

  // After `of_each` on half as many registers, each pair of slots has the results for the first
  // halves of four registers, and then for their second halves. This puts them in order.
  struct PickHalvesInTurn {
    static constexpr int of(int i, int) { return i / 8 * 8 + i % 2 * 4 + i % 8 / 2; }
  };

  // Does the work of `of_each` for kLanes blocks that are each half a register.
  TYPEDCOPY_INLINE static Register of_half_registers(const char* from) {
    const Register found =
        of_each<kLanes / 2>([=](int i) { return key(load(from + i * kVectorBytes)); });
    return shuffle<uint32_t, PickHalvesInTurn>(found, found);
  }

  // Turns the result of `of_each` into each block's magnitude, in a lane of 32 bits.
  TYPEDCOPY_INLINE static Words settled(Register keys) {
    const Register v = magnitude(keys);
    return Width == 4 ? Words(v) : Words(of(v, Register(Words(v) << 16))) >> 16;
  }
};

// Folds a block of at least one register into one for each side, and reads it only once. The last
// load may overlap the one before it.
template <int Width, Side... S>
TYPEDCOPY_INLINE Batch<sizeof...(S)> fold_block(const char* from, int64_t bytes) {
  const Register last = load(from + bytes - kVectorBytes);
  Batch<sizeof...(S)> found{Largest<Width, S>::key(last)...};
  _Pragma("GCC unroll 4") for (int64_t at = 0; at < bytes - kVectorBytes; at += kVectorBytes) {
    const Register x = load(from + at);
    int side = 0;
    found = {Largest<Width, S>::of(found.part[side++], Largest<Width, S>::key(x))...};
  }
  return found;
}

// Finds the largest magnitude on each side of each block of a chunk, as bits of `Width` bytes.
// `Length` is that of a block, or 0 if only the chunk knows it.
template <int Width, int Length, Side... S>
[[gnu::flatten, gnu::noinline]] void find_largest(
    const Run& chunk, const std::array<PerBlock<uint32_t>*, sizeof...(S)>& results) {
  const auto found = results;
  const auto for_each_side = [](auto visit) {
    int side = 0;
    (visit(Largest<Width, S>{}, side++), ...);
  };
  const int64_t bytes = (Length ? Length : chunk.length) * Width, count = chunk.blocks;
  const bool is_half_register = kPiece * Width < kVectorBytes && bytes < kVectorBytes;
  const char* from = chunk.values;
  int64_t block = 0;
  for (; block + kLanes <= count; block += kLanes, from += kLanes * bytes) {
    Batch<sizeof...(S)> parts[kLanes];
    for (int i = 0; !is_half_register && i < kLanes; ++i)
      parts[i] = fold_block<Width, S...>(from + i * bytes, bytes);
    for_each_side([&]<class Op>(Op, int side) {
      const Register keys =
          is_half_register
              ? Op::of_half_registers(from)
              : Op::template of_each<kLanes>([&](int i) { return parts[i].part[side]; });
      store(found[side]->at + block, Op::settled(keys));
    });
  }
  for (; block < count; ++block, from += bytes) {
    char padded[kVectorBytes] = {};
    if (is_half_register) __builtin_memcpy(padded, from, kVectorBytes / 2);
    const auto folded = is_half_register ? fold_block<Width, S...>(padded, kVectorBytes)
                                         : fold_block<Width, S...>(from, bytes);
    for_each_side([&]<class Op>(Op, int side) {
      const Register keys = Op::template of_each<kLanes>([&](int) { return folded.part[side]; });
      found[side]->at[block] = Op::settled(keys)[0];
    });
  }
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

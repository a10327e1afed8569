// Encodes 16-bit floats as 4-bit floats without arithmetic. Under one scale, a code only grows with
// the magnitude, so a binary search among seven thresholds finds it. That takes twice as many
// elements at a time as float32 does, and a scale of one byte has only 256 sets of thresholds.
// Encoding the shipped formats is 1.4 to 1.5 times as fast for it (Zen 3).
#pragma once

#include "engine/cpu/scratch.h"
#include "engine/cpu/simd/blocks/chunks.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class B, class From, class E = typename B::Element>
concept HasThresholds =
    kSet.looks_up && IsFloat<E> && kPerByte<B> == 2 && B::Scale::bytes == 1 && From::bytes == 2;

template <class B, class From>
class Thresholds {
 public:
  // Each thread has thresholds of its own, which it keeps from call to call.
  static const Thresholds& under(GlobalScale global) {
    Thresholds& own = scratch<Thresholds>();
    if (own.made_for_.update(global)) own.find_all(global.value);
    return own;
  }

  // The codes of an iteration. scale_of(i) is the stored scale of its piece i, and the same for
  // each `Span` pieces.
  template <int Span, class ScaleOf>
  TYPEDCOPY_INLINE Register codes_of(const char* values, ScaleOf scale_of) const {
    constexpr int kElements = kVectorBytes / 2, kTrees = (kElements - 1) / (Span * kPiece) + 1;
    const Batch<4> x = load_batch<4>(values);
    Batch<4> ranks;
    TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) {
      int64_t offsets[kTrees];
      TYPEDCOPY_UNROLL for (int k = 0; k < kTrees; ++k) {
        offsets[k] = scale_of(i * kElements / kPiece + k) * sizeof(Tree);
      }
      ranks.part[i] = Register(search(Bytes(gather_slots(trees_[0], offsets)), Shorts(x.part[i])));
    }
    Batch<2> indices = pack_in_slots<1, 2>(ranks);
    const Batch<2> signs = signs_of<2>(x);
    TYPEDCOPY_UNROLL for (int i = 0; i < 2; ++i) {
      indices.part[i] |= Register(Shorts(signs.part[i]) >> 4) & splat<uint8_t>(Element::sign);
    }
    return collect<4>(pack_nibbles_in_slots<B>(indices)).part[0];
  }

 private:
  using Element = typename B::Element;

  // A heap of bytes, in which node n has the children 2n and 2n + 1. The low bytes of the
  // thresholds hang from node 2 and the high bytes from node 3, so both descend by one rule.
  using Tree = char[16];
  static constexpr int kLevels = 3, kLowRoot = 2, kHighRoot = 3;

  TYPEDCOPY_INLINE static Shorts search(Bytes tree, Shorts x) {
    const auto magnitude = as<int16_t>(x & uint16_t{From::magnitude});
    Bytes nodes = Bytes(splat<uint16_t>(kHighRoot << 8 | kLowRoot));
    TYPEDCOPY_UNROLL for (int level = 0; level < kLevels; ++level) {
      nodes = add_if_greater<1>(nodes + nodes, magnitude, as<int16_t>(look_up(tree, nodes)));
    }
    return Shorts(nodes) & uint16_t{Element::magnitude};
  }

  // Threshold k is the greatest magnitude whose code is k or less. It is found by bisection on the
  // definition itself, so the bits are those of scalar/block_format.h.
  [[gnu::flatten, gnu::noinline]] void find_all(float global_scale) {
    constexpr int kCount = (1 << kLevels) - 1;
    for (uint32_t first = 0; first < B::Scale::nonfinite; first += kLanes) {
      const Words scales = Words(portable::lanes_of<uint32_t>([](int i) { return i; })) + first;
      const Floats by = blocks::by_of<B, typename B::Scale>(scales, global_scale);
      Words found[kCount] = {};
      _Pragma("GCC unroll 1") for (uint32_t bit = From::sign / 2; bit > 0; bit /= 2) {
        _Pragma("GCC unroll 1") for (int k = 0; k < kCount; ++k) {
          const Words tried = lanes::at_most(found[k] | bit, From::nonfinite);
          const Floats x = blocks::scaled<B>(blocks::widened<From>(tried), by, Floats{});
          found[k] = lanes::above(blocks::code_of<Element>(x), k) ? found[k] : tried;
        }
      }
      _Pragma("GCC unroll 1") for (int k = 0; k < kCount; ++k) {
        const int height = __builtin_ctz(k + 1), level = kLevels - 1 - height;
        for (int i = 0, place = k >> (height + 1); i < kLanes; ++i) {
          trees_[first + i][(kLowRoot << level) + place] = found[k][i];
          trees_[first + i][(kHighRoot << level) + place] = found[k][i] >> 8;
        }
      }
    }
  }

  alignas(kCacheLine) Tree trees_[256] = {};
  MadeFor made_for_;
};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

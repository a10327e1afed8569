// The loop around a declared function that takes or gives floats of 16 bits. Their casts are part
// of the loop, so memory stays busy while it computes.
#pragma once

#include "engine/cpu/simd/casts/batch_cast.h"
#include "engine/cpu/simd/maps/map.h"
#include "engine/declared/at_random.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// How the loop takes an operand of the scalar format F.
template <class F>
using InMemory = std::conditional_t<IsShortFloat<F>, uint16_t, Computed<F>>;

// A batch of an operand, as the function sees it.
template <class F>
struct Seen {
  Computed<F> at[kMapBatch];

  TYPEDCOPY_INLINE static Seen load(const InMemory<F>* from) {
    Seen x;
    if constexpr (IsShortFloat<F>) {
      store_batch(reinterpret_cast<char*>(x.at), load_and_cast<format::Float32, F, kMapBatch>(
                                                     reinterpret_cast<const char*>(from), {}));
    } else {
      // In whole registers, since a load cannot be served from two narrower stores.
      store_batch(reinterpret_cast<char*>(x.at),
                  load_batch<sizeof x.at / kVectorBytes>(reinterpret_cast<const char*>(from)));
    }
    return x;
  }

  template <bool IsRounded>
  TYPEDCOPY_INLINE void store(InMemory<F>* to) const {
    if constexpr (IsRounded && std::is_same_v<F, format::BFloat16>) {
      const auto x = load_batch<sizeof at / kVectorBytes>(reinterpret_cast<const char*>(at));
      const auto high_halves = [](Register a, Register b) { return unzip_slots<2, 1>(a, b); };
      store_batch(reinterpret_cast<char*>(to), collect<2>(merge(x, high_halves)));
    } else if constexpr (IsShortFloat<F>) {
      store_batch(reinterpret_cast<char*>(to), load_and_cast<F, format::Float32, kMapBatch>(
                                                   reinterpret_cast<const char*>(at), {}));
    } else {
      for (int i = 0; i < kMapBatch; ++i) to[i] = at[i];
    }
  }
};

template <class F>
concept IsHalfOfAWord = std::is_same_v<F, format::BFloat16> || std::is_same_v<F, FormatOf<Noise>>;

// As Seen, but with the even elements of each register ahead of its odd ones, which needs no
// shuffle. The order does not matter to the function, if all its operands have it.
template <IsHalfOfAWord F>
struct SeenInPairs {
  static constexpr bool kIsFloat = IsShortFloat<F>;
  static constexpr int kWords = kVectorBytes / 4;

  std::conditional_t<kIsFloat, float, uint32_t> at[kMapBatch];

  TYPEDCOPY_INLINE static SeenInPairs load(const uint16_t* from) {
    SeenInPairs x;
    TYPEDCOPY_UNROLL for (int i = 0; i < kMapBatch; i += 2 * kWords) {
      const auto pairs = Words(load_batch<1>(reinterpret_cast<const char*>(from + i)).part[0]);
      const Words even = kIsFloat ? pairs << 16 : pairs;  // the function takes 16 bits of noise
      const Words odd = kIsFloat ? pairs & 0xffff0000 : pairs >> 16;
      store_batch(reinterpret_cast<char*>(x.at + i), Batch<2>{Register(even), Register(odd)});
    }
    return x;
  }

  template <bool IsRounded>
    requires IsRounded
  TYPEDCOPY_INLINE void store(uint16_t* to) const {
    TYPEDCOPY_UNROLL for (int i = 0; i < kMapBatch; i += 2 * kWords) {
      const auto x = load_batch<2>(reinterpret_cast<const char*>(at + i));
      const Words pairs = Words(x.part[0]) >> 16 | (Words(x.part[1]) & 0xffff0000);
      store_batch(reinterpret_cast<char*>(to + i), Batch<1>{Register(pairs)});
    }
  }
};

template <class F, bool IsInPairs>
struct SeenAs : std::type_identity<Seen<F>> {};

template <class F>
struct SeenAs<F, true> : std::type_identity<SeenInPairs<F>> {};

// Out and In are the operands' scalar formats.
template <class Function, class Outs, class Ins, class = UpTo<Signature<Function>::outputs>>
struct ShortLoop;

template <class Function, class... Out, class... In, int... J>
struct ShortLoop<Function, List<Out...>, List<In...>, std::integer_sequence<int, J...>> {
  // The loop has no TorchCastRules to settle how a value overflows.
  static constexpr bool kIsUseful =
      ((IsShortFloat<Out> || ...) || (IsShortFloat<In> || ...)) &&
      !((IsShortFloat<Out> && Out::overflow == format::Overflow::AskTorch) || ...);

  static constexpr bool kRounds = requires(Function function) { function.spacings; };
  static constexpr bool kIsInPairs =
      kRounds && (std::is_same_v<Out, format::BFloat16> && ...) && (IsHalfOfAWord<In> && ...);

  template <class F>
  using Operand = typename SeenAs<F, kIsInPairs>::type;

  [[gnu::noinline, gnu::flatten]] static void batches(const Strip& strip, int64_t count,
                                                      InMemory<Out>*... out,
                                                      const InMemory<In>*... in) {
    auto function = strip.parameters->get<Function>();
    if constexpr (kRounds) (make_constant<Out>(function.spacings[J]), ...);
    for (int64_t at = 0; at < count; at += kMapBatch) {
      if constexpr (sizeof...(Out) > 1) prefetch_batches(in + at...);
      Outputs<Operand<Out>...> y;
      [&](const auto&... x) {
        for (int i = 0; i < kMapBatch; ++i) {
          const auto values = function(x.at[i]...);
          ((y.Output<J, Operand<Out>>::value.at[i] = output_of<J>(values)), ...);
        }
      }(Operand<In>::load(in + at)...);
      (y.Output<J, Operand<Out>>::value.template store<kRounds>(out + at), ...);
    }
  }

  // With a spacing that it knows, the compiler keeps only the one way to round to it.
  template <class F>
  TYPEDCOPY_INLINE static void make_constant(fused::Spacing& spacing) {
    if constexpr (IsShortFloat<F>) spacing = declared_kernels::spacing_of<F>();
    if constexpr (std::is_same_v<F, format::BFloat16>)
      spacing.epsilon = declared_kernels::kHighHalf;
  }
};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// Adds stochastic rounding to the function of an element kernel.
#pragma once

#include "engine/map/map.h"
#include "scalar/fused.h"

namespace typedcopy::declared_kernels {

// The parameters of such a function. An output that needs no rounding has a spacing of 0.
struct RandomParameters {
  Scalars scalars;
  fused::Spacing spacings[kMaxOutputs];
};

template <IsFloat F>
constexpr fused::Spacing spacing_of() {
  return {1.0 / (1 << F::mantissa_bits),
          __builtin_bit_cast(double, uint64_t(format::Float64::bias + 1 - F::bias) << 52)};
}

// In place of an epsilon: the output is bfloat16, and the caller stores only the high half.
inline constexpr double kHighHalf = -1;

// Returns a value that the output's type holds exactly, unless it overflows.
template <bool MayBranch, class T>
TYPEDCOPY_INLINE T round_at_random(T y, fused::Spacing spacing, Noise noise) {
  if constexpr (MayBranch && std::is_same_v<T, float>) {
    // bfloat16 is the high half of a float32, so a carry out of the low half does the rounding.
    if (spacing.epsilon == kHighHalf) {
      auto bits = __builtin_bit_cast(uint32_t, y);  // nvcc crashes if this is const
      return __builtin_bit_cast(float, y == y ? bits + noise : bits | kQuiet32);
    }
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (spacing.epsilon != 0) return fused::rounded<fused::Round::AtRandom>(y, spacing, noise);
  }
  return y;
}

template <class>
using NoiseFor = Noise;

// After the inputs of Function, this takes the noise of each output. `MayBranch` allows a shorter
// way for bfloat16. A loop with that branch is vectorised only if the spacings are constants.
template <class Function, bool MayBranch, class = typename Signature<Function>::Results,
          class = typename Signature<Function>::Inputs, class = UpTo<Signature<Function>::outputs>>
struct AtRandom;

template <class Function, bool MayBranch, class... Out, class... In, int... J>
struct AtRandom<Function, MayBranch, List<Out...>, List<In...>, std::integer_sequence<int, J...>> {
  // The layout is that of RandomParameters.
  union {
    Function function;
    Scalars room;
  };
  fused::Spacing spacings[kMaxOutputs];

  TYPEDCOPY_INLINE Outputs<Out...> operator()(In... inputs, NoiseFor<Out>... noise) const {
    const auto exact = function(inputs...);
    return {{round_at_random<MayBranch>(output_of<J>(exact), spacings[J], noise)}...};
  }
};

template <class... Out>
constexpr bool has_real_float(List<Out...>) {
  return (std::is_floating_point_v<Out> || ...);
}

template <class Function>
concept CanRoundAtRandom = has_real_float(typename Signature<Function>::Results{});

}  // namespace typedcopy::declared_kernels

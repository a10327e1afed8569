#include "scalar/fused.h"

#include "engine/device/core/launchers.h"
#include "engine/device/map/map.h"

namespace typedcopy::device {

using Scale = fused::Scale<float, fused::Round::Later>;

// Scale, for a rule without bounds.
struct Affine : fused::Rule {
  TYPEDCOPY_INLINE float operator()(float x, float scale, float bias) const {
    return fused::affine(x, scale, bias, narrows);
  }
};

template <>
inline constexpr bool kIsCommonest<Scale> = true;
template <>
inline constexpr bool kIsCommonest<Affine> = true;

namespace {

template <class... Function>
void launch_one_of(List<Function...>, int index, const Map& map, Queue queue) {
  constexpr void (*kLaunchers[])(const Map&, Queue) = {MapKernels<Function>::launch...};
  kLaunchers[index](map, queue);
}

}  // namespace

void launch_fused(int function, const Map& map, Queue queue) {
  if (function == fused::kIndexOf<Scale> && map.parameters.get<fused::Rule>().high == INFINITY)
    return MapKernels<Affine>::launch(map, queue);
  launch_one_of(fused::Functions{}, function, map, queue);
}

}  // namespace typedcopy::device

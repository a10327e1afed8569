// The fused casts are compiled for each type that they compute in, not for each stored type.
#include "scalar/fused.h"

#include "engine/cpu/simd/maps/map.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class... Function>
constexpr StripKernel kStrips[] = {map_strip<Function>...};

template <class... Function>
constexpr const StripKernel* strips_of(List<Function...>) {
  return kStrips<Function...>;
}

extern constinit const StripKernel* const kFusedTable = strips_of(fused::Functions{});

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

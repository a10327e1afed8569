#include "scalar/fused.h"

#include "engine/device/core/launchers.h"
#include "engine/device/map/map.h"

namespace typedcopy::device {
namespace {

template <class... Function>
void launch_one_of(List<Function...>, int index, const Map& map, Queue queue) {
  constexpr void (*kLaunchers[])(const Map&, Queue) = {MapKernels<Function>::launch...};
  kLaunchers[index](map, queue);
}

}  // namespace

void launch_fused(int function, const Map& map, Queue queue) {
  launch_one_of(fused::Functions{}, function, map, queue);
}

}  // namespace typedcopy::device

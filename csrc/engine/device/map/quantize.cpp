#include "engine/device/map/quantize.h"

#include "engine/device/core/launchers.h"

namespace typedcopy::device {
namespace {

template <class Kernel, class B = ::Backend>
void launch(const QuantizePlan& plan, const Map& map, const Scaling& scaling, Queue queue) {
  if constexpr (requires { B::fold_for_all(Kernel(plan, map, scaling), queue); }) {
    B::fold_for_all(Kernel(plan, map, scaling), queue);
  } else {
    B::launch(ReadingTwice<Kernel>(plan, map, scaling), queue);
  }
}

template <fused::Round R, class S>
bool launch_if(int function, const Map& map, const Scaling& scaling, Queue queue) {
  using Function = fused::Divide<float, R>;
  using F = typename S::Format;
  if constexpr (IsCommon<F> && F::bytes > 1) {
    const AnyStoredType src(map.operands[fused::kSrc].stored);
    if (function != fused::kIndexOf<Function> || src.plain_id != S::id) return false;
    const auto plan = make_quantize_plan(map);
    if (plan) launch<Quantizing<R, F>>(*plan, map, scaling, queue);
    return plan.has_value();
  }
  return false;
}

template <class... S>
bool launch_one_of(List<S...>, const auto&... arguments) {
  using enum fused::Round;
  return ((launch_if<Later, S>(arguments...) || launch_if<ToInteger, S>(arguments...) ||
           launch_if<AtRandom, S>(arguments...)) ||
          ...);
}

}  // namespace

bool launch_quantize(int function, const Map& map, const Scaling& scaling, Queue queue) {
  return AnyOperand::can_pack<float>(map.operands[fused::kDst]) &&
         launch_one_of(declared::Scalars{}, function, map, scaling, queue);
}

}  // namespace typedcopy::device

#include "engine/device/arithmetic.h"

#include "engine/device/fold.h"
#include "engine/device/map.h"
#include "formats/fused.h"

namespace typedcopy::device {
namespace {

template <class... Function>
void launch_one_of(List<Function...>, int index, const Map& map, Queue queue) {
  constexpr void (*kLaunchers[])(const Map&, Queue) = {launch_map<Function>...};
  kLaunchers[index](map, queue);
}

template <class Kernel, class B = ::Backend>
void launch_folding(const FoldPlan& plan, Queue queue) {
  if constexpr (requires { B::fold(Kernel(plan), queue); }) {
    B::fold(Kernel(plan), queue);
  } else {
    B::launch(ThroughSharedMemory<Kernel>(plan), queue);
  }
}

template <class F>
void fold_from(const FoldPlan& plan, Queue queue) {
  if constexpr (IsFloat<F> || IsComplex<F>) {
    if (plan.fold == Fold::Sum) return launch_folding<Folding<Fold::Sum, F>>(plan, queue);
  }
  if constexpr (IsFloat<F> || IsInteger<F> || IsBool<F>) {
    if (plan.fold == Fold::Peak) return launch_folding<Folding<Fold::Peak, F>>(plan, queue);
  }
  throw std::invalid_argument("there is no such fold of this type");
}

template <class... S>
void fold_from_one_of(List<S...>, const FoldPlan& plan, Queue queue) {
  constexpr void (*kLaunchers[])(const FoldPlan&, Queue) = {fold_from<typename S::Format>...};
  kLaunchers[plan.scalar](plan, queue);
}

}  // namespace

void launch_fused(int function, const Map& map, Queue queue) {
  launch_one_of(fused::Functions{}, function, map, queue);
}

void launch_fold(const FoldPlan& plan, Queue queue) {
  fold_from_one_of(declared::Scalars{}, plan, queue);
}

}  // namespace typedcopy::device

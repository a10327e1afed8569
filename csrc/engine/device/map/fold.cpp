#include "engine/device/map/fold.h"

#include "engine/device/core/launchers.h"

namespace typedcopy::device {
namespace {

template <class Kernel, class B = ::Backend>
void launch(const FoldPlan& plan, Queue queue) {
  if constexpr (requires { B::fold(Kernel(plan), queue); }) {
    B::fold(Kernel(plan), queue);
  } else {
    B::launch(ThroughSharedMemory<Kernel>(plan), queue);
  }
}

template <class F>
void launch_from(const FoldPlan& plan, Queue queue) {
  if constexpr (IsFloat<F> || IsComplex<F>) {
    if (plan.fold == Fold::Sum) return launch<Folding<Fold::Sum, F>>(plan, queue);
  }
  if constexpr (IsFloat<F> || IsInteger<F> || IsBool<F>) {
    if (plan.fold == Fold::Amax) return launch<Folding<Fold::Amax, F>>(plan, queue);
  }
  throw std::invalid_argument("there is no such fold of this type");
}

template <class... S>
void launch_one_of(List<S...>, const FoldPlan& plan, Queue queue) {
  constexpr void (*kLaunchers[])(const FoldPlan&, Queue) = {launch_from<typename S::Format>...};
  kLaunchers[plan.stored.scalar->id](plan, queue);
}

}  // namespace

void launch_fold(const FoldPlan& plan, Queue queue) {
  launch_one_of(declared::Scalars{}, plan, queue);
}

}  // namespace typedcopy::device

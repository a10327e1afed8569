#include "engine/declared/element_run.h"

#include "engine/declared/at_random.h"
#include "engine/map/execute.h"
#include "scalar/rules.h"

namespace typedcopy {

ElementRun::ElementRun(const Runtime& runtime, Sizes sizes, bool may_fail)
    : runtime_(runtime), may_fail_(may_fail), map_(runtime, sizes) {}

void ElementRun::write(const Array& output, const ScalarInfo& declared) {
  declared_[map_.count] = &declared;
  stored_[map_.count] = &output.scalar();
  map_.add_output(output, runtime_.computed(declared), /*held_back=*/may_fail_);
}

void ElementRun::read(const Term& input, const ScalarInfo& declared, double fallback) {
  declared_[map_.count] = &declared;
  map_.add(input, runtime_.computed(declared), fallback);
}

void ElementRun::run(const declared_kernels::Function& function, const Scalars& scalars,
                     std::optional<uint64_t> seed) {
  const std::span<const ScalarInfo* const> declared(declared_, map_.count);
  map_.parameters.set(scalars);
  const bool is_random = seed && add_noise(*seed, scalars);
  run_declared(runtime_, is_random ? function.at_random : function.nearest, declared, map_);
  map_.finish();
}

// Returns false, and adds nothing, if every output holds its values exactly.
bool ElementRun::add_noise(uint64_t seed, const Scalars& scalars) {
  const auto is_rounded = [&](int j) { return stored_[j]->width < map_.operands[j].seen->width; };
  bool any = false;
  for (int j = 0; j < map_.outputs; ++j) any |= is_rounded(j);
  if (!any) return false;

  declared_kernels::RandomParameters parameters{scalars, {}};
  for (int j = 0; j < map_.outputs; ++j) {
    if (is_rounded(j)) {
      parameters.spacings[j] = rounding_rule(*stored_[j], /*saturates=*/false);
      // The first output gets the noise that `convert` would draw from this seed.
      map_.add_noise(j == 0 ? seed : scrambled(seed + j));
    } else {
      map_.add_unused_noise();
    }
  }
  map_.parameters.set(parameters);
  return true;
}

}  // namespace typedcopy

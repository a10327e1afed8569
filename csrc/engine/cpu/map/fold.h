// Folds within host memory. The result does not depend on how many threads there are.
#pragma once

#include "engine/core/runtime.h"
#include "engine/map/fold.h"

namespace typedcopy {

void fold_on_host(const Runtime& runtime, Fold fold, Map& map);

}  // namespace typedcopy

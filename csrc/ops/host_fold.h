// Folds within host memory, on torch's threads. The result does not depend on how many there are.
#pragma once

#include "core/fold.h"
#include "core/map.h"

namespace typedcopy::ops {

void fold_on_host(Fold fold, const Map& map);

// Sets every bit of a map's dst to 0.
void clear_on_host(const Map& map);

}  // namespace typedcopy::ops

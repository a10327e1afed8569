// The functions that launch a device library's kernels, each from its own file: see Primitives.
//
// The compiler is given the backend's header, which defines the struct `Backend`, ahead of each of
// those files. See docs/backends.md.
#pragma once

#include "device/primitives.h"
#include "engine/device/copy/plan.h"

namespace typedcopy::device {

void launch_strided(const CopyPlan& plan, Queue queue);
void launch_tiles(const CopyPlan& plan, Queue queue);
void launch_batch(std::span<const Run> runs, const Cast& cast, Queue queue);
void launch_fused(int function, const Map& map, Queue queue);
void launch_fold(const FoldPlan& plan, Queue queue);
bool launch_quantize(int function, const Map& map, const Scaling& scaling, Queue queue);

}  // namespace typedcopy::device

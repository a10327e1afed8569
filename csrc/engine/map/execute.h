// Runs maps and folds in a runtime's place: on its threads, or on its device.
// Each function may reorder and merge the dimensions of the map that it is given.
#pragma once

#include "engine/core/runtime.h"
#include "engine/cpu/streaming.h"
#include "engine/declared/description.h"
#include "scalar/fused.h"

namespace typedcopy {

// The functions below use a map's traffic to decide whether to stream. A caller that runs a large
// map in small parts decides for the whole, and sets Map::streams in each part.
cpu::Traffic traffic_of(const Runtime& runtime, const Map& map);

// Runs an element kernel or a gradient. `declared` has, for each operand other than noise, the type
// that the loops were made for.
void run_declared(const Runtime& runtime, const declared_kernels::Loops& loops,
                  std::span<const ScalarInfo* const> declared, Map& map);

// Runs the function at that index of fused::Functions.
void run_fused(const Runtime& runtime, int function, Map& map, const fused::Rule& rule);

template <class Function>
void run_fused(const Runtime& runtime, Map& map, const fused::Rule& rule) {
  run_fused(runtime, fused::kIndexOf<Function>, map, rule);
}

// dst must be stored in the type that the fold sees it as. For a src of floats, that must be the
// type that they are computed in.
void run_fold(const Runtime& runtime, Fold fold, Map& map, device::FoldLaunch launch = {});

}  // namespace typedcopy

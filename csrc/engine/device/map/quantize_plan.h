// How the blocks of a quantiser's map are shared among a device's threads, which hold them in
// registers between finding a scale and using it.
#pragma once

#include <optional>

#include "engine/device/map/fold_plan.h"
#include "engine/map/map.h"
#include "scalar/fused.h"

namespace typedcopy::device {

inline constexpr int kMaxHeld = 32;  // elements for a thread
inline constexpr int kNoise = fused::kScale + 1;

// What a block's scale is made from, apart from its amax: see fused::ScaleOfAmax.
struct Scaling {
  fused::Rule rule;
  float largest;
  // If this is not null, the scales are read and not computed. Each block's amax is then written
  // here, at the offset that its scale has.
  char* amaxes;
};

// The sides of each Indexer are the operands of a fused::Divide.
struct QuantizePlan : Groups {
  int loads;                    // for each thread
  uint32_t position_step;       // within a packet
  Indexer<uint32_t, 4> within;  // the packets of one block
  Indexer<uint64_t, 4> outer;   // the blocks
};

// The map must be in src's order. There is no plan if its blocks are too large, or do not consist
// of aligned packets.
std::optional<QuantizePlan> make_quantize_plan(const Map& map);

}  // namespace typedcopy::device

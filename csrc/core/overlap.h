// Whether the bytes that a copy writes can be bytes that it reads, or writes again.
#pragma once

#include "core/transfer.h"

namespace typedcopy {

enum class Overlap {
  None,
  Identical,  // each element is its own source, so there is nothing to do
  Possible,
};

// Never None for sides that share a byte. Views that interleave without touching, such as two
// column ranges of one matrix, are told apart; an exact answer would be integer programming.
Overlap overlap(const Transfer& transfer);

// Whether two elements of dst may share memory, as windows made by `unfold` do.
// The layout must be in dst order.
bool may_write_twice(const Layout& layout, int dst_width);

}  // namespace typedcopy

// Whether the bytes that a copy writes can be bytes that it reads, or writes again.
#pragma once

#include "engine/core/array.h"

namespace typedcopy {

enum class Overlap {
  None,
  Identical,  // each element is its own source, so there is nothing to do
  Possible,
};

// The addresses from the first byte of a side or an array to past its last. It must not be empty.
struct Extent {
  uintptr_t begin, end;

  Extent(const char* data, int64_t bytes) : begin(uintptr_t(data)), end(begin + bytes) {}
  explicit Extent(const Array& array);

  bool meets(const Extent& other) const { return begin < other.end && other.begin < end; }
};

// The answer is never None if the sides share a byte. Views that interleave without
// touching, such as two column ranges of one matrix, are told apart. An exact answer would
// take integer programming.
Overlap overlap(const Transfer& transfer);

// Whether two arrays of any shapes may have a byte in common.
bool may_share_bytes(const Array& a, const Array& b);

// Whether a map can write dst while it reads this input, which need not broadcast to it.
bool can_write_beside(const Array& dst, const Array& input);

// Whether two elements of dst may share memory, as windows made by `unfold` do.
// The layout must be in dst order.
bool may_write_twice(const Layout& layout, int dst_width);

}  // namespace typedcopy

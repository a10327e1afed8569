// A copy in two halves, with a dense buffer between them.
#pragma once

#include <functional>

#include "engine/core/transfer.h"

namespace typedcopy {

struct Staging {
  Transfer pack;    // buffer <- src
  Transfer unpack;  // dst <- buffer
  int64_t bytes;
  // Each is false if its half is not needed, because src or dst can stand in for the buffer.
  bool packs;
  bool unpacks;
};

// The buffer holds each distinct element of src once, as `held`, which is the type of src or of
// dst. It is in the order of the side `order`, so that side's half is the simple one. The halves'
// pointers to the buffer are left null.
Staging stage(const Transfer& transfer, int64_t Dim::* order, StoredType held);

// The side's type that makes the smaller buffer, or `tie` if both have the same width.
inline StoredType narrower(const Cast& cast, StoredType tie) {
  const auto& [dst, src, cast_rules] = cast;
  return dst.width() == src.width() ? tie : dst.width() < src.width() ? dst : src;
}

// Stages a copy whose sides overlap, so that all of src is read before any of dst is written.
inline Staging stage_overlap(const Transfer& transfer) {
  return stage(transfer, &Dim::dst, narrower(transfer.cast, transfer.cast.src));
}

// A piece of one half of a staged copy. It covers a stretch of the buffer, and starts at `offset`
// on the half's other side.
struct Piece {
  Layout layout;
  int64_t buffer_offset;
  int64_t bytes;
  int64_t offset;
};

// Cuts a half into pieces that cover at most `max_bytes` of the buffer. `buffer` says which side of
// the layout the buffer is.
void for_each_piece(const Layout& layout, int64_t Dim::* buffer, int width, int64_t max_bytes,
                    const std::function<void(const Piece&)>& visit);

}  // namespace typedcopy

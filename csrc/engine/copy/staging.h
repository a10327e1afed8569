// A copy in two halves, with a dense buffer between them.
#pragma once

#include <functional>

#include "engine/core/transfer.h"

namespace typedcopy {

struct Staging {
  Transfer pack;    // buffer <- src
  Transfer unpack;  // dst <- buffer
  int64_t bytes;
  // False where that side is laid out as the buffer is, and can stand in for it.
  bool packs;
  bool unpacks;
};

// The buffer holds each distinct element of src once, as `held`, which is one of the two sides'
// elements. It is in the order of the side `order`, so that side's half is the simple one.
// The halves' pointers to it are null.
Staging stage(const Transfer& transfer, int64_t Dim::* order, StoredType held);

// The element that makes the smaller buffer, or else `tie`.
inline StoredType narrower(const Cast& cast, StoredType tie) {
  const auto& [dst, src, cast_rules] = cast;
  return dst.width() == src.width() ? tie : dst.width() < src.width() ? dst : src;
}

// Reads all of src before it writes any of dst.
inline Staging stage_overlap(const Transfer& transfer) {
  return stage(transfer, &Dim::dst, narrower(transfer.cast, transfer.cast.src));
}

// Part of one half of a staged copy: a stretch of the buffer, and where it starts on the other
// side.
struct Piece {
  Layout layout;
  int64_t buffer_offset;
  int64_t bytes;
  int64_t offset;
};

// Cuts a half into pieces of at most `max_bytes` of the buffer, which is its side `buffer`.
void for_each_piece(const Layout& layout, int64_t Dim::* buffer, int width, int64_t max_bytes,
                    const std::function<void(const Piece&)>& visit);

}  // namespace typedcopy

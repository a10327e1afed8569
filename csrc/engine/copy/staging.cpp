#include "engine/copy/staging.h"

#include <algorithm>
#include <numeric>

namespace typedcopy {
namespace {

bool is_plain(const Transfer& half, bool is_simple_half) {
  const Cast& cast = half.cast;
  return (cast.keeps_bits() || (is_simple_half && cast.dst == cast.src)) &&
         std::ranges::all_of(half.layout, [](const Dim& dim) { return dim.dst == dim.src; });
}

void cut(const Piece& piece, int64_t Dim::* buffer, int64_t max_bytes,
         const std::function<void(const Piece&)>& visit) {
  if (piece.bytes <= max_bytes) return visit(piece);
  const Dim& outer = *std::ranges::max_element(piece.layout, {}, buffer);
  const int64_t stride = outer.*buffer;
  const int64_t other = buffer == &Dim::dst ? outer.src : outer.dst;
  const int64_t step = std::max<int64_t>(1, max_bytes / stride);
  for (int64_t at = 0; at < outer.size; at += step) {
    const int64_t size = std::min(step, outer.size - at);
    Piece part{{}, piece.buffer_offset + at * stride, size * stride, piece.offset + at * other};
    for (const Dim& dim : piece.layout)
      part.layout.push({&dim == &outer ? size : dim.size, dim.dst, dim.src});
    cut(part, buffer, max_bytes, visit);
  }
}

}  // namespace

Staging stage(const Transfer& transfer, int64_t Dim::* order, StoredType held) {
  const Layout& layout = transfer.layout;
  const Cast& cast = transfer.cast;
  int sorted[kMaxRank];
  std::iota(sorted, sorted + layout.rank(), 0);
  std::sort(sorted, sorted + layout.rank(),
            [&](int a, int b) { return layout[a].*order < layout[b].*order; });
  int64_t strides[kMaxRank];
  int64_t bytes = held.width();
  for (int i = 0; i < layout.rank(); ++i) {
    const Dim& dim = layout[sorted[i]];
    strides[sorted[i]] = dim.src == 0 ? 0 : bytes;
    if (dim.src != 0) bytes *= dim.size;
  }

  Staging staging{{nullptr, transfer.src, {}, {held, cast.src, cast.cast_rules}},
                  {transfer.dst, nullptr, {}, {cast.dst, held, cast.cast_rules}},
                  bytes,
                  true,
                  true};
  for (int i = 0; i < layout.rank(); ++i) {
    if (layout[i].src != 0) staging.pack.layout.push({layout[i].size, strides[i], layout[i].src});
    staging.unpack.layout.push({layout[i].size, layout[i].dst, strides[i]});
  }
  // Even a copy from bool to bool turns nonzero bytes into 1. Once is enough, so the half whose
  // side is in the buffer's order leaves that to the other half.
  staging.packs = !is_plain(staging.pack, order == &Dim::src);
  staging.unpacks = !is_plain(staging.unpack, order == &Dim::dst);
  return staging;
}

void for_each_piece(const Layout& layout, int64_t Dim::* buffer, int width, int64_t max_bytes,
                    const std::function<void(const Piece&)>& visit) {
  cut({layout, 0, layout.extent(buffer, width), 0}, buffer, max_bytes, visit);
}

}  // namespace typedcopy

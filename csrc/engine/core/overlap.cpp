#include "engine/core/overlap.h"

#include <algorithm>
#include <initializer_list>
#include <numeric>

namespace typedcopy {
namespace {

// Strides of at least `cut` move both sides by multiples of one period. If what the smaller
// strides cover falls in separate parts of that period, no byte is shared.
bool apart_within_period(const Transfer& transfer, int64_t cut) {
  int64_t period = 0;
  int64_t dst_span = transfer.cast.dst.width(), src_span = transfer.cast.src.width();
  const auto add = [&](int64_t size, int64_t stride, int64_t& span) {
    if (stride >= cut) {
      period = std::gcd(period, stride);
    } else {
      span += (size - 1) * stride;
    }
  };
  for (const Dim& dim : transfer.layout) {
    add(dim.size, dim.dst, dst_span);
    add(dim.size, dim.src, src_span);
  }
  const int64_t distance = intptr_t(transfer.src) - intptr_t(transfer.dst);
  const int64_t phase = (distance % period + period) % period;
  return dst_span <= phase && phase + src_span <= period;
}

}  // namespace

Extent::Extent(const Array& array) : Extent(array.data, array.stored.width()) {
  for (size_t i = 0; i < array.sizes.size(); ++i) {
    end += (array.sizes[i] - 1) * array.strides[i] * array.stored.width();
  }
}

Overlap overlap(const Transfer& transfer) {
  const auto& [dst, src, layout, cast] = transfer;
  const Extent written(dst, layout.extent(&Dim::dst, cast.dst.width()));
  if (!written.meets({src, layout.extent(&Dim::src, cast.src.width())})) return Overlap::None;

  bool identical = dst == src && cast.dst == cast.src;
  for (const Dim& dim : layout) {
    identical &= dim.dst == dim.src;
    for (const int64_t cut : {dim.dst, dim.src}) {
      if (cut > 0 && apart_within_period(transfer, cut)) return Overlap::None;
    }
  }
  return identical ? Overlap::Identical : Overlap::Possible;
}

bool may_share_bytes(const Array& a, const Array& b) {
  if (a.is_empty() || b.is_empty() || !Extent(a).meets(Extent(b))) return false;
  if (std::ranges::equal(a.sizes, b.sizes)) return overlap(transfer_between(a, b)) != Overlap::None;
  if (a.sizes.size() + b.sizes.size() > kMaxRank) return true;
  // Each element of one is paired with every element of the other.
  Transfer pairs{a.data, b.data, {}, {a.stored, b.stored}};
  for (size_t back = 0; back < a.sizes.size(); ++back)
    pairs.layout.push({a.sizes.rbegin()[back], a.stride_from_end(back), 0});
  for (size_t back = 0; back < b.sizes.size(); ++back)
    pairs.layout.push({b.sizes.rbegin()[back], 0, b.stride_from_end(back)});
  return overlap(pairs) != Overlap::None;
}

bool can_write_beside(const Array& dst, const Array& input) {
  if (input.is_empty() || !Extent(dst).meets(Extent(input))) return true;
  bool broadcasts = input.sizes.size() <= dst.sizes.size();
  for (size_t back = 0; broadcasts && back < input.sizes.size(); ++back) {
    const int64_t size = input.sizes.rbegin()[back];
    broadcasts = size == 1 || size == dst.sizes.rbegin()[back];
  }
  return broadcasts && overlap(transfer_between(dst, input)) != Overlap::Possible;
}

bool may_write_twice(const Layout& layout, int dst_width) {
  int64_t covered = dst_width;
  for (const Dim& dim : layout) {
    if (dim.dst < covered) return true;
    covered += (dim.size - 1) * dim.dst;
  }
  return false;
}

}  // namespace typedcopy

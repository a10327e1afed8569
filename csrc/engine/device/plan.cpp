#include "engine/device/plan.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "engine/overlap.h"

namespace typedcopy::device {
namespace {

// A tile that is mostly empty is slower than no tile.
constexpr int64_t kMinTransposed = 16;

int lowest_bit(uint64_t bits, int at_most) { return 1 << std::countr_zero(bits | at_most); }

}  // namespace

Plan make_plan(const Transfer& transfer) {
  const auto& [dst, src, habits] = transfer.cast;
  if (!is_aligned(transfer.dst, *dst.scalar) || !is_aligned(transfer.src, *src.scalar)) {
    throw std::invalid_argument("a device cannot address elements that are not aligned");
  }
  const Layout sorted = transfer.layout.in_dst_order();

  Plan plan{};
  plan.operands = {transfer.dst,
                   transfer.src,
                   {dst.negated, dst.conjugated},
                   {src.negated, src.conjugated},
                   habits};
  plan.ordered = may_write_twice(sorted, dst.width());
  plan.outer.count = 1;
  const Layout& layout = plan.ordered ? transfer.layout : sorted;
  Dim inner = layout.rank() > 0 ? layout[0] : Dim{1, dst.width(), src.width()};
  int dst_width = dst.width(), src_width = src.width();

  // The low bits that are set in the address of any run.
  const auto offsets = [&](const char* data, int64_t Dim::* side, int run) {
    uint64_t bits = uintptr_t(data);
    for (int i = 0; i < layout.rank(); ++i) bits |= i == run ? 0 : layout[i].*side;
    return bits;
  };
  if (transfer.cast.keeps_bits()) {
    plan.operands.dst_signs = plan.operands.src_signs = {};
    // Runs that are aligned alike on both sides move as fewer, wider words. So do the halves of a
    // complex element, which need not be aligned to the whole, as narrower ones.
    const uint64_t starts =
        offsets(transfer.dst, &Dim::dst, 0) | offsets(transfer.src, &Dim::src, 0);
    if (inner.dst == dst_width && inner.src == dst_width && !plan.ordered) {
      const int64_t bytes = inner.size * dst_width;
      plan.word = lowest_bit(starts | (layout.rank() > 1 ? bytes : dst_width), 16);
      inner = {bytes / plan.word, plan.word, plan.word};
      dst_width = src_width = plan.word;
    } else if (lowest_bit(starts, 8) >= std::min(dst_width, 8)) {
      plan.word = dst_width;
    }
  }

  int rows = 0;
  for (int i = 1; i < layout.rank(); ++i) {
    if (layout[i].src == src_width && layout[i].size >= kMinTransposed) rows = i;
  }
  const bool dst_runs = inner.dst == dst_width && !plan.ordered;
  const auto& [to, from, dst_signs, src_signs, _] = plan.operands;
  const bool has_signs =
      dst_signs.negated || dst_signs.conjugated || src_signs.negated || src_signs.conjugated;
  if (dst_runs && inner.src == src_width && layout.rank() <= 1 && !has_signs) {
    plan.pattern = Pattern::Contiguous;
  } else if (dst_runs && inner.src > src_width && rows > 0 && inner.size >= kMinTransposed) {
    plan.pattern = Pattern::Transpose;
  } else {
    plan.pattern = Pattern::Strided;
  }
  if (plan.pattern != Pattern::Transpose) rows = 0;

  plan.cols = inner;
  plan.rows = rows > 0 ? layout[rows] : Dim{1, 0, 0};
  plan.alignment = std::min(lowest_bit(offsets(to, &Dim::dst, 0), 256) / dst_width,
                            lowest_bit(offsets(from, &Dim::src, rows), 256) / src_width);
  const auto push = [&,
                     numel = layout.numel() * 2](const Dim& dim) {  // a word may be half an element
    plan.outer.dims[plan.outer.rank++] = {Divisor(dim.size, numel), dim.dst, dim.src};
    plan.outer.count *= dim.size;
  };
  if (plan.pattern == Pattern::Strided) push(inner);
  for (int i = 1; i < layout.rank(); ++i) {
    if (i != rows) push(layout[i]);
  }
  return plan;
}

const char* describe(const Plan& plan) {
  return plan.pattern == Pattern::Contiguous  ? "contiguous"
         : plan.pattern == Pattern::Transpose ? "transpose"
                                              : "strided";
}

}  // namespace typedcopy::device

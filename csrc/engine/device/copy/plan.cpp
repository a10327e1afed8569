#include "engine/device/copy/plan.h"

#include <bit>
#include <stdexcept>

#include "engine/core/overlap.h"
#include "engine/device/map/map_plan.h"

namespace typedcopy::device {
namespace {

// A tile that is mostly empty is slower than no tile.
constexpr int64_t kMinTransposed = 16;
constexpr int64_t kMinPixels = 256;
// The kernel for unaligned runs has many arguments, and so is slow to launch.
constexpr int64_t kMinUnaligned = 1 << 14;

// ORs the address with the stride of every dimension but `run`. The lowest bit that is set gives
// the alignment that all runs along that dimension share.
uint64_t starts(const char* data, const Layout& layout, int64_t Dim::* side, int run) {
  uint64_t bits = uintptr_t(data);
  for (int i = 0; i < layout.rank(); ++i) {
    if (i != run) bits |= layout[i].*side;
  }
  return bits;
}

// Runs that are aligned alike on both sides move as fewer, wider words. A complex element that is
// aligned only to its parts moves as words that are narrower than itself.
Layout in_words(const Transfer& transfer, const Layout& layout, int& word) {
  Layout bytes;
  bytes.push({transfer.cast.dst.width(), 1, 1});
  for (const Dim& dim : layout) bytes.push(dim);
  word = 1;
  if (bytes.rank() < 2 || bytes[0].dst != 1 || bytes[0].src != 1) return bytes;

  word <<= std::countr_zero(starts(transfer.dst, bytes, &Dim::dst, 0) |
                            starts(transfer.src, bytes, &Dim::src, 0) | bytes[0].size | 16);
  Layout words;
  words.push({bytes[0].size / word, word, word});
  for (int i = 1; i < bytes.rank(); ++i) words.push(bytes[i]);
  return words;
}

// Each `as_` function returns whether the copy has its pattern, and if so completes the copy plan.
struct Planner {
  CopyPlan& plan;
  const Layout& layout;
  const int dst_width = plan.word ? plan.word : plan.cast.dst.width();
  const int src_width = plan.word ? plan.word : plan.cast.src.width();
  const int widest = std::max(dst_width, src_width);
  const Dim cols = layout.rank() > 0 ? layout[0] : Dim{1, dst_width, src_width};

  // Whether every run along that dimension starts at a whole packet.
  bool is_dst_aligned(int packet, int run = 0) const {
    return starts(plan.dst, layout, &Dim::dst, run) % (packet * dst_width) == 0;
  }
  bool is_src_aligned(int packet, int run = 0) const {
    return starts(plan.src, layout, &Dim::src, run) % (packet * src_width) == 0;
  }

  void index_dims(int first, int except = -1) const {
    for (int i = first; i < layout.rank(); ++i) {
      if (i != except) plan.indexer.push(layout[i].size, {layout[i].dst, layout[i].src});
    }
  }

  bool as_elementwise() const {
    if (!plan.ordered && is_dst_aligned(1, -1) && is_src_aligned(1, -1)) return false;
    plan.pattern = Pattern::Elementwise;
    index_dims(0);
    return true;
  }

  bool as_run() const {
    if (layout.rank() > 1 || cols.dst != dst_width || cols.src != src_width) return false;
    if (!plan.word && (plan.cast.dst.has_signs() || plan.cast.src.has_signs())) return false;
    const int packet = run_packet(widest);
    const bool is_contiguous = is_dst_aligned(packet) && is_src_aligned(packet);
    plan.pattern = is_contiguous ? Pattern::Contiguous : Pattern::Unaligned;
    return is_contiguous || cols.size >= kMinUnaligned;
  }

  // One side holds whole pixels, one after another, and the other a plane for each channel.
  bool as_channels() const {
    if (layout.rank() < 2 || cols.dst != dst_width || layout[1].src != src_width) return false;
    const Dim rows = layout[1];
    const bool interleaves = cols.size < rows.size;
    const auto [channels, pixels] = std::minmax(cols.size, rows.size);
    const bool is_dense =
        interleaves ? rows.dst == channels * dst_width : cols.src == channels * src_width;
    const int packet = strided_packet(widest);
    if (!is_dense || channels >= kMaxChannels || pixels < kMinPixels || pixels % packet != 0) {
      return false;
    }
    // On the interleaved side, the two dimensions are one run.
    uint64_t dst = uintptr_t(plan.dst) | (interleaves ? 0 : rows.dst);
    uint64_t src = uintptr_t(plan.src) | (interleaves ? cols.src : 0);
    for (int i = 2; i < layout.rank(); ++i) {
      dst |= layout[i].dst;
      src |= layout[i].src;
    }
    if (dst % (packet * dst_width) != 0 || src % (packet * src_width) != 0) return false;
    plan.pattern = Pattern::Channels;
    plan.rows = rows;
    index_dims(2);
    return true;
  }

  bool as_transpose() const {
    if (cols.dst != dst_width || cols.src <= src_width || cols.size < kMinTransposed) return false;
    const Dim* const rows = std::find_if(layout.begin(), layout.end(), [&](const Dim& dim) {
      return dim.src == src_width && dim.size >= kMinTransposed;
    });
    if (rows == layout.end()) return false;
    const int packet = transposed_packet(widest);
    const int along_rows = rows - layout.begin();
    plan.pattern = Pattern::Transpose;
    plan.rows = *rows;
    plan.in_packets = (cols.size | rows->size) % packet == 0 && is_dst_aligned(packet) &&
                      is_src_aligned(packet, along_rows);
    index_dims(1, along_rows);
    return true;
  }

  bool as_strided() const {
    const int packet = strided_packet(widest);
    plan.in_packets = cols.dst == dst_width && cols.size % packet == 0 && is_dst_aligned(packet);
    const bool are_rows = plan.in_packets && cols.src == src_width && is_src_aligned(packet);
    plan.pattern = are_rows ? Pattern::Rows : Pattern::Strided;
    const int unit = plan.in_packets ? packet : 1;
    plan.indexer.push(cols.size / unit, {cols.dst * unit, cols.src * unit});
    index_dims(1);
    return true;
  }
};

CopyPlan make_plan(const Transfer& transfer, bool ordered) {
  CopyPlan plan{};
  plan.dst = transfer.dst;
  plan.src = transfer.src;
  plan.cast = transfer.cast;
  plan.ordered = ordered;
  const Layout elements = ordered ? transfer.layout : transfer.layout.in_dst_order();
  const Layout layout = plan.cast.keeps_bits() ? in_words(transfer, elements, plan.word) : elements;
  const Planner planner{plan, layout};
  plan.cols = planner.cols;
  const bool is_planned = planner.as_elementwise() || planner.as_run() || planner.as_channels() ||
                          planner.as_transpose();
  if (!is_planned) planner.as_strided();
  return plan;
}

}  // namespace

void for_each_plan(const Transfer& transfer, const std::function<void(const CopyPlan&)>& visit) {
  const auto& [dst, src, cast_rules] = transfer.cast;
  if (!is_aligned(transfer.dst, *dst.scalar) || !is_aligned(transfer.src, *src.scalar)) {
    throw std::invalid_argument("a device cannot address elements that are not aligned");
  }
  const bool ordered = may_write_twice(transfer.layout.in_dst_order(), dst.width());
  for_each_part(Map(transfer), ordered,
                [&](const Map& part) { visit(make_plan(part.transfer(0, 1), ordered)); });
}

const char* describe(const CopyPlan& plan) {
  constexpr const char* kNames[] = {"contiguous", "unaligned", "rows",       "strided",
                                    "transpose",  "channels",  "elementwise"};
  return kNames[int(plan.pattern)];
}

}  // namespace typedcopy::device

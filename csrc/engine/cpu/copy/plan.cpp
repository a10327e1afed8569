#include "engine/cpu/copy/plan.h"

#include <algorithm>

#include "engine/cpu/streaming.h"

namespace typedcopy::cpu {
namespace {

// Appends stages, tracking where the tile's elements stand after each.
class Pipeline {
 public:
  Pipeline(const Machine& machine, const Cast& cast, CopyPlan& plan)
      : machine_(machine),
        cast_(cast),
        plan_(plan),
        rows_(plan.tiling.rows().tile),
        cols_(plan.tiling.cols().tile + plan.overhang),
        dst_{plan.tiling.rows().dst, plan.tiling.cols().dst},
        at_{plan.tiling.rows().src, plan.tiling.cols().src},
        width_(cast.src.width()) {}

  void build(bool casts, bool aligned) {
    if (plan_.tiling.detours) add_detour();
    bool done = false;
    if (casts && casts_first()) {
      if (at_.col == 0 && rows_ > 1 && at_.row != width_) add_detour();
      add_cast(/*flipped=*/true);
    } else if (casts) {
      if (!runs_along_rows(at_, width_)) add_move(buffer(width_));
      add_cast(/*flipped=*/false);
      // The last conversion can write dst itself, unless its one row is to be repeated.
      done = runs_along_rows(dst_, width_) && !repeats_rows() && (aligned || !plan_.streams);
    }
    if (done) return;

    if (plan_.streams && aligned && transpose_can_stream()) {
      add(StageKind::Transpose, machine_.moves_of(width_).transpose_streaming, dst_);
    } else if (plan_.streams) {
      if (!runs_along_rows(at_, width_)) add_move(buffer(width_));
      add(StageKind::Stream, machine_.moves_of(width_).stream, dst_);
    } else {
      if (lists_cols(at_) && lists_cols(dst_)) add_move(buffer(width_));
      add_move(dst_);
    }
  }

 private:
  static bool lists_cols(Strides side) { return side.col == kListed; }

  bool runs_along_rows(Strides side, int width) const {
    const int batch = max_batch(cast_.dst.width(), cast_.src.width());
    return side.col == width && (rows_ == 1 || cols_ >= batch || side.row == cols_ * width);
  }

  bool runs_down(Strides side) const {
    return side.row == width_ && rows_ > 1 && plan_.tiling.pattern != Pattern::Indexed &&
           !in_cells(side);
  }

  bool in_cells(Strides side) const { return lists_cols(side) && plan_.tiling.cell > 1; }

  // Casting ahead of a fill casts each value once; ahead of a transpose, it leaves fewer
  // bytes to shuffle.
  bool casts_first() const {
    if (at_.col == 0) return casts_before_filling(plan_.tiling, width_);
    const bool runs = runs_down(at_) && (rows_ >= kMaxBatch || at_.col == rows_ * width_);
    return runs && at_.col != width_ && cast_.dst.width() < width_;
  }

  // Rows a power of two apart would compete for a few sets of the cache.
  static int64_t pitch(int64_t bytes, int64_t elements) {
    return elements >= kMaxBatch && bytes % 256 == 0 ? bytes + kCacheLine : bytes;
  }

  // A row that src repeats is held in a buffer only once: see Stage::stride.
  bool repeats_rows() const { return at_.row == 0 && rows_ > 1 && cols_ >= kMaxBatch; }

  Strides buffer(int width) const {
    return {repeats_rows() ? 0 : pitch(cols_ * width, cols_), width};
  }

  Strides flipped_buffer(int width) const {
    return {width, at_.col == 0 ? 0 : pitch(rows_ * width, rows_)};
  }

  void add(StageKind kind, Kernel kernel, Strides to, bool flipped = false) {
    plan_.stages[plan_.length++] = {kernel, kind, flipped, to};
    at_ = to;
  }

  // Copies each column to a buffer, where it is a run.
  void add_detour() {
    const MoveKernels& kernels = machine_.moves_of(width_);
    const bool has_gaps = at_.row != width_;
    add(has_gaps ? StageKind::Strided : StageKind::Rows, has_gaps ? kernels.strided : kernels.rows,
        flipped_buffer(width_), /*flipped=*/true);
  }

  // Resolves src's sign bits, casts, and applies dst's.
  void add_cast(bool flipped) {
    const CastTable& table = *machine_.casts;
    const auto add_buffered = [&](StageKind kind, Kernel kernel) {
      add(kind, kernel, flipped ? flipped_buffer(width_) : buffer(width_), flipped);
    };
    const auto signs = [&](const StoredType& side) {
      if (side.negated) add_buffered(StageKind::Negate, table.signs[side.scalar->id].negate);
      if (side.conjugated)
        add_buffered(StageKind::Conjugate, table.signs[side.scalar->id].conjugate);
    };
    const auto& [dst, src, cast_rules] = cast_;
    signs(src);
    width_ = dst.width();
    if (const Kernel kernel = machine_.kernel_for(cast_)) add_buffered(StageKind::Cast, kernel);
    signs(dst);
  }

  // Adds the best stage for moving the elements from their present strides to the strides `to`.
  void add_move(Strides to) {
    const MoveKernels& kernels = machine_.moves_of(width_);
    const Strides from = at_;
    if (in_cells(from)) return add(StageKind::Cells, kernels.cells, to);
    if (lists_cols(from) && !runs_down(from)) return add(StageKind::Gather, kernels.strided, to);
    if (lists_cols(to)) return add(StageKind::Scatter, kernels.strided, to);
    if (to.col != width_) return add(StageKind::Strided, kernels.strided, to);
    if (from.col == width_) return add(StageKind::Rows, kernels.rows, to);

    if (from.col == 0 && !interleaves(to)) return add(StageKind::Fill, kernels.fill, to);
    if (runs_down(from)) return add_transpose(to);
    const int64_t step = from.col / width_;
    if (width_ < 8 && step <= max_group(width_) && cols_ >= kMaxBatch) {
      return add(StageKind::Pick, kernels.deinterleave[step], to);
    }
    add(StageKind::Strided, kernels.strided, to);
  }

  // The streaming transpose writes one cache line of each row in turn. A machine that needs
  // software prefetching is slow to write single lines far apart, so there rows must be short.
  bool transpose_can_stream() const {
    const Axis& cols = plan_.tiling.cols();
    return plan_.tiling.pattern == Pattern::Transpose && runs_down(at_) &&
           (cols.size | cols.tile) * width_ % kCacheLine == 0 &&
           (!plan_.needs_software_prefetch || cols.tile * width_ <= 4 * kCacheLine);
  }

  bool interleaves(Strides to) const {
    return runs_down(at_) && !lists_cols(at_) && cols_ > 1 &&
           cols_ <= std::min<int64_t>(max_group(width_), rows_) && to.row == cols_ * width_;
  }

  bool deinterleaves(Strides to) const {
    const int64_t group = at_.col / width_;
    return rows_ <= group && group <= max_group(width_) && to.row != kListed;
  }

  Kernel choose_transpose(const MoveKernels& kernels) const {
    if (plan_.large) return plan_.streams ? kernels.transpose_in : kernels.transpose;
    const bool from_buffer = plan_.length > 0;
    return from_buffer ? kernels.transpose_out : kernels.transpose;
  }

  void add_transpose(Strides to) {
    const MoveKernels& kernels = machine_.moves_of(width_);
    // A tile that is under 16 bytes wide or high would be transposed element by element. If it is
    // long enough, it pays to make its groups dense in a buffer, for the kernels that take groups.
    const auto [narrow, length] = std::minmax(rows_, cols_);
    const bool by_groups = narrow >= 4 && narrow * width_ < 16 && length >= kMaxBatch;
    if (by_groups && !interleaves(buffer(width_)) && !deinterleaves(buffer(width_))) add_detour();
    const Strides next = by_groups && !interleaves(to) && !deinterleaves(to) ? buffer(width_) : to;
    if (interleaves(next)) {
      add(StageKind::Interleave, kernels.interleave[cols_], next);
    } else if (deinterleaves(next)) {
      add(StageKind::Deinterleave, kernels.deinterleave[at_.col / width_], next);
    } else {
      add(StageKind::Transpose, choose_transpose(kernels), next);
    }
    if (next.row != to.row) add(StageKind::Rows, kernels.rows, to);
  }

  const Machine& machine_;
  const Cast& cast_;
  CopyPlan& plan_;
  const int64_t rows_, cols_;
  const Strides dst_;
  Strides at_;
  int width_;
};

// The kernel that casts as it moves, if a move would go element by element and leave little for
// vectors to gain. They gain most on narrow elements in the cache, with a run on one side.
Kernel spaced_cast(const Machine& machine, const Cast& cast, const Tiling& tiling,
                   const TilingRequest& request) {
  const Axis &cols = tiling.cols(), &rows = tiling.rows();
  const bool is_wide = std::max(request.dst_width, request.src_width) >= 8;
  const bool dst_has_gaps = cols.dst != request.dst_width;
  const bool src_has_gaps = cols.src != request.src_width;
  bool pays = false;
  if (tiling.pattern == Pattern::Indexed) {
    pays = is_wide || (dst_has_gaps && src_has_gaps);
  } else if (tiling.pattern == Pattern::Strided &&
             (rows.size == 1 || read_cost(rows) >= cols.src || cols.size < 16)) {
    pays = is_wide || (dst_has_gaps && (src_has_gaps || request.large));
  }
  if (!pays || request.has_signs) return nullptr;
  return machine.spaced_casts[cast.dst.scalar->id][cast.src.scalar->id];
}

Writes writes_of(const Tiling& tiling) {
  if (tiling.pattern == Pattern::Transpose) return Writes::Scattered;
  if (tiling.pattern == Pattern::Strided && tiling.cols().src >= 2 * tiling.cols().dst)
    return Writes::FewerThanReads;
  return Writes::InOrder;
}

// Whether dst's runs are long enough to stream. A partly covered line goes through the cache.
bool can_stream(const Tiling& tiling, int width, bool aligned) {
  const Axis &cols = tiling.cols(), &rows = tiling.rows();
  const Dim& first = tiling.first_of_rows();
  const bool dense = cols.tile == cols.size && first.dst == cols.size * width;
  return cols.dst == width && !tiling.ordered &&
         cols.tile * (dense ? std::min(first.size, rows.tile) : 1) * width >= (aligned ? 128 : 256);
}

// Whether every row of every tile starts a cache line. A contiguous copy counts, as its one run can
// be cut at a line.
bool starts_on_lines(const Tiling& tiling, const char* dst) {
  if (tiling.pattern == Pattern::Contiguous) return true;
  const Axis &cols = tiling.cols(), &rows = tiling.rows();
  const bool dense = cols.tile == cols.size && rows.dst == cols.size * cols.dst;
  uintptr_t offsets = uintptr_t(dst) | (cols.tile < cols.size ? cols.tile * cols.dst : 0);
  for (const Dim& dim : tiling.listed_rows) offsets |= dim.dst;
  if (rows.size > 1 && rows.dst != kListed)
    offsets |= dense && cols.size < kMaxBatch ? rows.tile * rows.dst : rows.dst;
  for (int i = 2; i < tiling.rank; ++i) offsets |= tiling.axes[i].dst;
  return offsets % kCacheLine == 0;
}

// Whether src is read from front to back, with no more than small gaps.
bool reads_one_run(const Tiling& tiling, int64_t width) {
  if (tiling.pattern == Pattern::Transpose || tiling.depth == 0 || tiling.loops[0] > 1)
    return false;
  const Axis &inner = tiling.axes[tiling.loops[0]], &other = tiling.axes[1 - tiling.loops[0]];
  const int64_t gap = inner.src - (other.tile > 1 ? other.tile * std::max(other.src, width) : 0);
  return 0 <= gap && gap < kCacheLine;
}

}  // namespace

CopyPlan make_plan(const Machine& machine, const Transfer& transfer, PlanOptions options) {
  const Layout& layout = transfer.layout;
  const auto& [dst, src, cast_rules] = transfer.cast;
  const bool casts = machine.kernel_for(transfer.cast) || dst.negated != src.negated ||
                     dst.conjugated != src.conjugated;
  const bool has_signs = dst.negated || src.negated || dst.conjugated || src.conjugated;
  const int64_t numel = layout.numel();
  const int64_t written = numel * dst.width();
  const int64_t read = std::min(numel * src.width(), layout.extent(&Dim::src, src.width()));

  CopyPlan plan;
  plan.length = 0;
  plan.cast_rules = cast_rules;
  plan.large = options.is_tile_of_large || options.is_tile_of_streamed ||
               written + read > machine.cache_bytes;
  plan.needs_software_prefetch = machine.needs_software_prefetch;
  Tiling& tiling = plan.tiling;
  TilingRequest request{dst.width(),    src.width(), casts,
                        has_signs,      plan.large,  plan.needs_software_prefetch,
                        options.threads};
  choose_axes(layout, request, tiling);
  if (const Kernel kernel = spaced_cast(machine, transfer.cast, tiling, request)) {
    request.casts = false;  // so the tiles need fit no buffer
    cut_into_tiles(request, /*may_stream=*/false, tiling);
    plan.streams = plan.prefetches = false;
    plan.overhang = 0;
    plan.stages[plan.length++] = {kernel, StageKind::SpacedCast, /*flipped=*/false, {}};
    return plan;
  }
  const bool may_stream =
      should_stream(machine, {.written = written,
                              .read = read,
                              .threads = options.threads,
                              .writes = writes_of(tiling),
                              .brings_dst_into_cache = options.fresh,
                              .is_tile_of_streamed = options.is_tile_of_streamed});
  cut_into_tiles(request, may_stream, tiling);
  plan.prefetches =
      plan.large && (plan.needs_software_prefetch || !reads_one_run(tiling, src.width()));
  const bool aligned = may_stream && starts_on_lines(tiling, transfer.dst);
  plan.streams = may_stream && can_stream(tiling, dst.width(), aligned);
  const bool shares_lines = plan.streams && !aligned && tiling.cols().tile < tiling.cols().size;
  plan.overhang = shares_lines ? ceil_div(kCacheLine / dst.width(), tiling.cell) * tiling.cell : 0;
  Pipeline(machine, transfer.cast, plan).build(casts, aligned);
  return plan;
}

std::string describe(const CopyPlan& plan) {
  constexpr const char* kPatterns[] = {"contiguous", "rows",       "broadcast",
                                       "transpose",  "interleave", "deinterleave",
                                       "cells",      "indexed",    "strided"};
  constexpr const char* kKinds[] = {"cast",         "negate",  "conjugate",  "rows",
                                    "stream",       "fill",    "transpose",  "interleave",
                                    "deinterleave", "pick",    "cells",      "strided",
                                    "gather",       "scatter", "spaced cast"};
  const Tiling& tiling = plan.tiling;
  std::string text = kPatterns[int(tiling.pattern)];
  text += ", " + std::to_string(tiling.tiles) + (tiling.tiles == 1 ? " tile of " : " tiles of ");
  text += std::to_string(tiling.rows().tile) + "x" + std::to_string(tiling.cols().tile);
  for (int i = 0; i < plan.length; ++i) {
    text += (i == 0 ? ": " : " -> ") + std::string(kKinds[int(plan.stages[i].kind)]);
  }
  return plan.streams && plan.stages[plan.length - 1].kind != StageKind::Stream
             ? text + " and stream"
             : text;
}

}  // namespace typedcopy::cpu

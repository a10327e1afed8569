// Planned copies, against scalar/cast.h and a plain loop. Even a NaN must have the same bits.
#include <set>

#include "checks.h"
#include "engine/cpu/copy/run.h"
#include "support/samples.h"

namespace typedcopy::checks {
namespace {

// The buffers are exactly as long as the views, so a sanitizer sees any access past either end.
cpu::CopyPlan check_copy(const cpu::Machine& machine, const Layout& layout, const Cast& cast,
                         const Bytes& src) {
  const int64_t skew = one_in(3) ? below(64) : 0;
  Bytes got(skew + layout.extent(&Dim::dst, cast.dst.width()), 0x5a), want = got;
  const Reference reference = reference_for(*cast.dst.scalar, *cast.src.scalar);
  for (int64_t i = 0; i < layout.numel(); ++i) {
    int64_t rest = i, to = skew, from = 0;
    for (const Dim& dim : layout) {
      to += rest % dim.size * dim.dst;
      from += rest % dim.size * dim.src;
      rest /= dim.size;
    }
    reference(&want[to], &src[from], cast);
  }

  const Transfer transfer{got.data() + skew, src.data(), layout, cast};
  const cpu::CopyPlan plan = cpu::make_plan(machine, transfer);
  const int64_t split = below(plan.tiling.tiles);  // as two threads would
  cpu::run(machine, plan, transfer.dst, transfer.src, split, plan.tiling.tiles);
  if (split > 0) cpu::run(machine, plan, transfer.dst, transfer.src, 0, split);

  if (got != want) {
    fail("copy: %s from %s differs at byte %td; %s", cast.dst.scalar->name, cast.src.scalar->name,
         std::ranges::mismatch(got, want).in1 - got.begin() - skew, cpu::describe(plan).c_str());
  }
  return plan;
}

// The sizes are so short that a tile's rows or columns span several dimensions.
Shape short_sizes() {
  constexpr int64_t kSizes[] = {2, 3, 4, 5, 7, 8, 12, 14, 16, 24, 32, 64};
  Shape sizes;
  int64_t numel = 1;
  for (int64_t tries = 3 + below(4); tries > 0; --tries) {
    const int64_t size = kSizes[below(std::size(kSizes))];
    if (numel * size > 100'000) continue;
    sizes.push_back(size);
    numel *= size;
  }
  return sizes;
}

Shape permuted_strides(Sizes sizes, int64_t stride) {
  Shape strides(sizes.size());
  for (const int64_t i : random_order(sizes.size())) {
    strides[i] = stride;
    stride *= sizes[i];
  }
  return strides;
}

cpu::CopyPlan check_random_copy(cpu::Machine machine) {
  const bool permutes = one_in(3);
  const Shape sizes = permutes ? short_sizes() : random_sizes(150'000);
  const ScalarInfo &src = random_scalar(), &other = random_scalar();
  const ScalarInfo& dst = !one_in(3) && reference_for(other, src) ? other : src;
  const auto strides = [&](int width, bool repeats) {
    return permutes ? permuted_strides(sizes, width) : random_strides(sizes, width, repeats);
  };
  const Shape to = strides(dst.width, /*repeats=*/false);
  const Shape from = strides(src.width, /*repeats=*/true);
  Layout layout;
  for (size_t i = 0; i < sizes.size(); ++i) layout.push({sizes[i], to[i], from[i]});
  if (one_in(2)) machine.cache_bytes = 0;  // plan as for a large copy
  machine.needs_software_prefetch = one_in(2);
  const Cast cast{random_stored_type(dst), random_stored_type(src), random_cast_rules()};
  return check_copy(machine, layout, cast,
                    values(src, layout.extent(&Dim::src, src.width) / src.width));
}

}  // namespace

int check_casts(const cpu::Machine& machine) {
  int pairs = 0;
  for (const ScalarInfo& src : scalars()) {
    const int64_t count = src.width == 1 ? 300 : 65536;
    const Bytes input = values(src, count);
    for (const ScalarInfo& dst : scalars()) {
      if (!reference_for(dst, src)) continue;
      Layout run;
      run.push({count, dst.width, src.width});
      for (const bool on : {false, true}) {
        const Cast cast{{&dst}, {&src}, {on, on, on}};
        check_copy(machine, run, cast, input);
        if (src.width == 2 && dst.width == 1) check_copy(machine, run, cast, every_short());
      }
      ++pairs;
    }
  }
  return pairs;
}

Coverage check_layouts(const cpu::Machine& machine, int cases) {
  std::set<cpu::StageKind> kinds;
  for (int i = 0; i < cases; ++i) {
    const cpu::CopyPlan plan = check_random_copy(machine);
    for (int stage = 0; stage < plan.length; ++stage) kinds.insert(plan.stages[stage].kind);
  }
  return {int(kinds.size()), int(cpu::StageKind::SpacedCast) + 1};
}

}  // namespace typedcopy::checks

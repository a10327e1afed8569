#include "ops/host_fold.h"

#include <c10/core/CPUAllocator.h>

#include "binding/host.h"
#include "binding/registry.h"
#include "cpu/fused.h"

namespace typedcopy::ops {
namespace {

// How many elements one accumulator takes before a fold is cut into parts. Along a run the kernel
// has many lanes; across runs it has one. The rounding error of a sum then grows with the
// logarithm of its length, and even one long run has a part for each thread.
constexpr int64_t kMostAlongRuns = 1 << 16;
constexpr int64_t kMostAcrossRuns = 1 << 8;

bool is_folded(const MapDim& dim) { return dim.strides[0] == 0; }

void accumulate(Fold fold, Map map);

// Folds each `length` elements along one dimension into a buffer, and that into dst.
void accumulate_in_parts(Fold fold, const Map& map, int dim, int64_t length) {
  const int64_t size = map.dims[dim].size, parts = size / length;
  Map first = map, second = map;
  second.rank = 0;
  int64_t bytes = map.operands[0].element.width();
  for (int i = 0; i < map.rank; ++i) {
    MapDim* kept = &first.dims[i];
    if (i == dim) {
      kept = &(first.dims[first.rank++] = {parts, {0, length * map.dims[i].strides[1]}});
      first.dims[i].size = length;
    } else if (is_folded(*kept)) {
      continue;
    }
    second.dims[second.rank++] = {kept->size, {kept->strides[0], bytes}};
    kept->strides[0] = bytes;
    bytes *= kept->size;
  }
  const c10::DataPtr buffer = c10::GetDefaultCPUAllocator()->allocate(bytes);
  first.operands[0].data = static_cast<char*>(std::memset(buffer.get(), 0, bytes));
  second.operands[1] = first.operands[0];
  accumulate(fold, first);
  accumulate(fold, second);
  if (parts * length == size) return;
  Map rest = map;
  rest.narrow(dim, parts * length, size - parts * length);
  accumulate(fold, rest);
}

void accumulate(Fold fold, Map map) {
  map.simplify(1);
  int64_t folded = 1;
  int outermost_folded = 0, shared = -1;
  for (int i = 0; i < map.rank; ++i) {
    if (is_folded(map.dims[i])) {
      folded *= map.dims[outermost_folded = i].size;
    } else if (shared < 0 || map.dims[i].size >= std::min<int64_t>(map.dims[shared].size, 64)) {
      shared = i;
    }
  }
  if (const int64_t most = is_folded(map.dims[0]) ? kMostAlongRuns : kMostAcrossRuns;
      folded > most) {
    const int64_t length = most * map.dims[outermost_folded].size / folded;
    return accumulate_in_parts(fold, map, outermost_folded, std::max<int64_t>(length, 1));
  }

  const auto run = [&](int64_t first, int64_t last) {
    Map part = map;
    if (shared >= 0) part.narrow(shared, first, last - first);
    const cpu::MapPlan plan(machine(), part, cpu::choose_fold(machine(), fold, part));
    plan.run(0, plan.tiles());
  };
  share(shared < 0 ? 1 : map.dims[shared].size, map.numel() * map.operands[1].element.width(), run);
}

}  // namespace

void fold_on_host(Fold fold, const Map& map) {
  clear_on_host(map);
  accumulate(fold, map);
}

void clear_on_host(const Map& map) {
  static constexpr Constant kZero{};
  const Element element{map.operands[0].element.scalar};
  Transfer transfer{map.operands[0].data, kZero.bytes, {}, {element, element}};
  for (int i = 0; i < map.rank; ++i) {
    if (!is_folded(map.dims[i]))
      transfer.layout.push({map.dims[i].size, map.dims[i].strides[0], 0});
  }
  run_on_host(transfer, /*fresh=*/true);  // what is cleared is about to be written
}

}  // namespace typedcopy::ops

#include "engine/cpu/map/fold.h"

#include <cstring>

#include "engine/copy/copy.h"
#include "engine/cpu/map/fused.h"
#include "scalar/fused.h"

namespace typedcopy {
namespace {

using fused::kDst, fused::kSrc;

// How many elements one accumulator takes before a fold is cut into parts. The kernel has many
// lanes for each result along a run, but only one across runs. Cutting makes a sum's rounding error
// grow only with the logarithm of its length, and lets threads share even one long run.
constexpr int64_t kMostAlongRuns = 1 << 16;
constexpr int64_t kMostAcrossRuns = 1 << 8;

bool is_folded(const MapDim& dim) { return dim.strides[kDst] == 0; }

// The folds that are left to do, the next one last, and the buffers between them.
struct Agenda {
  const Runtime& runtime;
  std::vector<Map> maps = {};
  std::vector<Memory> buffers = {};
};

// Schedules two folds: every `length` elements along `dim` into a buffer, then the buffer into dst.
void cut_into_parts(const Map& map, int dim, int64_t length, Agenda& agenda) {
  const int64_t size = map.dims[dim].size;
  const int64_t parts = size / length;
  if (parts * length < size) {
    agenda.maps.emplace_back(map).narrow(dim, parts * length, size - parts * length);
  }
  Map first = map, second = map;
  second.dims.clear();
  int64_t bytes = map.operands[kDst].stored.width();
  for (int i = 0; i < map.rank(); ++i) {
    if (i == dim) {
      first.dims.push_back({parts, {0, length * map.dims[i].strides[kSrc]}});
      first.dims[i].size = length;
    } else if (is_folded(map.dims[i])) {
      continue;
    }
    MapDim& kept = i == dim ? first.dims.back() : first.dims[i];
    second.dims.push_back({kept.size, {kept.strides[kDst], bytes}});
    kept.strides[kDst] = bytes;
    bytes *= kept.size;
  }
  const auto& buffer = agenda.buffers.emplace_back(agenda.runtime.allocate(bytes));
  first.operands[kDst].data = static_cast<char*>(std::memset(buffer.get(), 0, bytes));
  second.operands[kSrc] = first.operands[kDst];
  agenda.maps.push_back(std::move(second));
  agenda.maps.push_back(std::move(first));
}

void accumulate(Fold fold, Map& map, Agenda& agenda) {
  map.simplify(kSrc);
  int64_t folded = 1;
  int outermost_folded = 0;
  int shared = -1;
  for (int i = 0; i < map.rank(); ++i) {
    if (is_folded(map.dims[i])) {
      folded *= map.dims[i].size;
      outermost_folded = i;
    } else if (shared < 0 || map.dims[i].size >= std::min<int64_t>(map.dims[shared].size, 64)) {
      shared = i;
    }
  }
  const int64_t most = is_folded(map.dims[0]) ? kMostAlongRuns : kMostAcrossRuns;
  if (folded > most) {
    const int64_t length = most * map.dims[outermost_folded].size / folded;
    return cut_into_parts(map, outermost_folded, std::max<int64_t>(length, 1), agenda);
  }

  // Across runs, the kernel has vectors only for results that are adjacent, as in a buffer.
  const bool are_apart =
      !is_folded(map.dims[0]) && map.dims[0].strides[kDst] != map.operands[kDst].stored.width();
  if (are_apart && folded >= 8)
    return cut_into_parts(map, outermost_folded, map.dims[outermost_folded].size, agenda);

  const cpu::Machine& machine = agenda.runtime.machine();
  const int64_t tasks = shared < 0 ? 1 : map.dims[shared].size;
  const auto run = [&](int64_t first, int64_t last) {
    std::optional<Map> own;
    if (last - first < tasks) own.emplace(map).narrow(shared, first, last - first);
    Map& part = own ? *own : map;
    const cpu::MapPlan plan(machine, part, cpu::choose_fold(machine, fold, part));
    plan.run(0, plan.tiles());
  };
  agenda.runtime.share(tasks, {map.numel(), map.operands[kSrc].stored.width()}, run);
}

void clear_dst(const Runtime& runtime, const Map& map) {
  static constexpr Constant kZero{};
  const StoredType stored = map.operands[kDst].stored;
  Transfer transfer{map.operands[kDst].data, kZero.bytes, {}, {stored, stored}};
  for (const MapDim& dim : map.dims) {
    if (!is_folded(dim)) transfer.layout.push({dim.size, dim.strides[kDst], 0});
  }
  run_transfer(runtime, transfer, /*fresh=*/true);  // what is cleared is about to be written
}

}  // namespace

void fold_on_host(const Runtime& runtime, Fold fold, Map& map) {
  clear_dst(runtime, map);
  Agenda agenda{runtime};
  accumulate(fold, map, agenda);
  while (!agenda.maps.empty()) {
    Map next = std::move(agenda.maps.back());
    agenda.maps.pop_back();
    accumulate(fold, next, agenda);
  }
}

}  // namespace typedcopy

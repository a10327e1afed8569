#include "torch/copy/foreach.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <unordered_set>

#include "engine/core/overlap.h"
#include "torch/copy/autograd.h"
#include "torch/copy/copy.h"
#include "torch/core/geometry.h"
#include "torch/core/torch_runtime.h"
#include "torch/table/registry.h"
#include "torch/transport/batches.h"

namespace typedcopy {
namespace {

// Proving one copy independent of the others takes about as long as moving half this many bytes.
constexpr int64_t kMinMeanBytes = 16 << 10;
// A device copy of this many bytes gains little from a batch, as its launch is a small part of it.
constexpr int64_t kMaxBatchedBytes = 64 << 20;

int64_t bytes_moved(const Job& job) {
  return job.dst->numel() * (job.dst->itemsize() + job.src->itemsize());
}

struct Access : Extent {
  bool writes;
};

Access access_to(const Tensor& tensor, bool writes) {
  // This gives copy-on-write storage its own copy, which torch forbids within a parallel loop.
  if (writes) tensor.mutable_data_ptr();
  return {Extent(array_of(view_of(tensor), "a tensor")), writes};
}

// Whether the jobs can run in any order: none records a gradient or writes what another touches.
bool are_independent(std::span<const Job> jobs) {
  std::vector<Access> accesses;
  for (const auto& [dst, src] : jobs) {
    if (records_gradient(*dst, *src)) return false;
    if (dst->numel() > 0) accesses.push_back(access_to(*dst, /*writes=*/true));
  }
  for (const auto& [dst, src] : jobs) {
    if (dst->numel() > 0) accesses.push_back(access_to(*src, /*writes=*/false));
  }
  std::ranges::sort(accesses, {}, &Extent::begin);
  uintptr_t touched = 0, written = 0;
  for (const Access& access : accesses) {
    if (access.begin < (access.writes ? touched : written)) return false;
    touched = std::max(touched, access.end);
    if (access.writes) written = std::max(written, access.end);
  }
  return true;
}

// A copy that records a gradient makes its dst require one, so later copies may record too.
void check_later_gradients(std::span<const Job> jobs) {
  std::unordered_set<const c10::StorageImpl*> recorded;
  const auto storage = [](const Tensor* tensor) {
    return tensor->storage().unsafeGetStorageImpl();
  };
  for (const auto& [dst, src] : jobs) {
    if (records_gradient(*dst, *src)) {
      recorded.insert(storage(dst));
    } else if (!recorded.empty() && (dst->is_floating_point() || dst->is_complex()) &&
               (recorded.contains(storage(dst)) || recorded.contains(storage(src)))) {
      check_gradient(*dst);
      recorded.insert(storage(dst));
    }
  }
}

// The next two functions copy the values out of order, or else do nothing and return false.

bool copy_on_threads(std::span<const Job> jobs, bool non_blocking) {
  const TorchRuntime host;
  int64_t total = 0, elements = 0;
  for (const Job& job : jobs) {
    total += bytes_moved(job);
    elements += job.dst->numel();
  }
  const bool worth_sharing = elements > kSerialElements && total >= 2 * kBytesPerThread &&
                             total >= kMinMeanBytes * std::ssize(jobs);
  if (!worth_sharing || host.threads() == 1 || !are_independent(jobs)) return false;

  // A copy that would leave the shares uneven gets all the threads to itself.
  const int64_t large = std::max(2 * kBytesPerThread, total / host.threads() / 8);
  std::vector<const Job*> shared;
  std::vector<int64_t> starts{0};
  for (const Job& job : jobs) {
    if (bytes_moved(job) >= large) {
      copy_values(*job.dst, *job.src, non_blocking);
    } else {
      shared.push_back(&job);
      starts.push_back(starts.back() + bytes_moved(job));
    }
  }
  // A thread takes the copies that start within its range of bytes.
  host.in_parallel(starts.back(), kBytesPerThread, [&](int64_t first, int64_t last) {
    for (size_t i = std::ranges::lower_bound(starts, first) - starts.begin(); starts[i] < last;
         ++i) {
      copy_values(*shared[i]->dst, *shared[i]->src, non_blocking);
    }
  });
  return true;
}

bool copy_in_batches(std::span<const Job> jobs, bool non_blocking) {
  if (jobs.size() < 2 || !are_independent(jobs)) return false;
  Batches batches;
  for (const Job& job : jobs) {
    if (bytes_moved(job) >= kMaxBatchedBytes || !batches.add(*job.dst, *job.src)) {
      copy_values(*job.dst, *job.src, non_blocking);
    }
  }
  batches.launch();
  return true;
}

}  // namespace

void foreach_copy_native(std::span<const Job> jobs, bool non_blocking) {
  if (c10::GradMode::is_enabled()) check_later_gradients(jobs);
  const auto is_on_host = [](const Job& job) { return job.dst->is_cpu() && job.src->is_cpu(); };
  const auto copy_all = std::ranges::all_of(jobs, is_on_host) ? copy_on_threads : copy_in_batches;
  if (copy_all(jobs, non_blocking)) {
    for (const Job& job : jobs) finish_copy(*job.dst);
  } else {
    for (const auto& [dst, src] : jobs) copy_native(*dst, *src, non_blocking);
  }
}

}  // namespace typedcopy

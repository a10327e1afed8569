#include "binding/foreach.h"

#include <c10/core/GradMode.h>

#include <algorithm>
#include <unordered_set>

#include "binding/autograd.h"
#include "binding/copy.h"
#include "binding/host.h"

namespace typedcopy {
namespace {

// Showing that a copy is independent of the others takes about as long as moving half of this.
constexpr int64_t kMinMeanBytes = 16 << 10;

int64_t bytes_moved(const Job& job) {
  return job.dst->numel() * (job.dst->itemsize() + job.src->itemsize());
}

struct Extent {
  const char* begin;
  const char* end;
  bool written;
};

Extent extent_of(const Tensor& tensor, const void* data, bool written) {
  int64_t elements = 1;
  for (int64_t i = 0; i < tensor.dim(); ++i) elements += (tensor.size(i) - 1) * tensor.stride(i);
  const char* const begin = static_cast<const char*>(data);
  return {begin, begin + elements * tensor.itemsize(), written};
}

// Whether the order cannot matter: nothing is written that anything else touches.
bool are_independent(std::span<const Job> jobs) {
  std::vector<Extent> extents;
  for (const auto& [dst, src] : jobs) {
    if (!dst->is_cpu() || !src->is_cpu() || records_gradient(*dst, *src)) return false;
    // This gives copy-on-write storage its own copy, which torch forbids within a parallel loop.
    if (dst->numel() > 0) extents.push_back(extent_of(*dst, dst->mutable_data_ptr(), true));
  }
  for (const auto& [dst, src] : jobs) {
    if (dst->numel() > 0) extents.push_back(extent_of(*src, src->const_data_ptr(), false));
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  const char *touched = nullptr, *written = nullptr;
  for (const Extent& extent : extents) {
    if (extent.begin < (extent.written ? touched : written)) return false;
    touched = std::max(touched, extent.end);
    if (extent.written) written = std::max(written, extent.end);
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

}  // namespace

void foreach_copy_native(std::span<const Job> jobs, bool non_blocking) {
  if (c10::GradMode::is_enabled()) check_later_gradients(jobs);
  int64_t total = 0, elements = 0;
  for (const Job& job : jobs) total += bytes_moved(job), elements += job.dst->numel();
  const bool worth_sharing = elements > kSerialElements && total >= 2 * kBytesPerThread &&
                             total >= kMinMeanBytes * std::ssize(jobs);
  if (!worth_sharing || usable_threads() == 1 || !are_independent(jobs)) {
    for (const auto& [dst, src] : jobs) copy_native(*dst, *src, non_blocking);
    return;
  }

  // A copy that would leave the shares uneven gets all the threads to itself.
  const int64_t large = std::max(2 * kBytesPerThread, total / usable_threads() / 8);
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
  in_parallel(starts.back(), kBytesPerThread, [&](int64_t first, int64_t last) {
    for (size_t i = std::ranges::lower_bound(starts, first) - starts.begin(); starts[i] < last;
         ++i) {
      copy_values(*shared[i]->dst, *shared[i]->src, non_blocking);
    }
  });
  for (const Job& job : jobs) finish_copy(*job.dst);
}

}  // namespace typedcopy

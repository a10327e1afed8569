#include "torch/transport/bounce.h"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <mutex>
#include <unordered_map>

namespace typedcopy {
namespace {

constexpr int64_t kMostPinnedBytes = 64 << 20;

// Memory is pinned by the page, and torch's allocator rounds up to a power of two.
int64_t pinned_size(int64_t bytes) { return std::bit_ceil(std::max<uint64_t>(bytes, 4096)); }

// Holds the buffers of copies that have returned, until their streams are done with them. torch's
// allocator could do that, but it takes allocations back in the order in which they were freed, so
// one busy stream would hold up the buffers of all the others.
struct Backlog {
  void release_arrived() {
    for (auto& [stream, bounces] : by_stream) {
      while (!bounces.empty() && bounces.front().has_arrived()) bounces.pop_front();
    }
    std::erase_if(by_stream, [](const auto& entry) { return entry.second.empty(); });
  }

  bool has_room_for(int64_t bytes) const { return pinned_bytes + bytes <= kMostPinnedBytes; }

  std::mutex mutex;
  std::unordered_map<c10::Stream, std::list<Bounce>> by_stream;  // the oldest first
  std::atomic<int64_t> pinned_bytes = 0;                         // including those in rings
};

// A backlog is never destroyed: at exit the driver may be gone, and a forked child must not touch
// its parent's events.
Backlog* backlog = new Backlog;
[[maybe_unused]] const int renews_backlog = pthread_atfork({}, {}, [] { backlog = new Backlog; });

// Waits for this stream's oldest buffers until `bytes` fit. Returns false if they still do not.
bool make_room(int64_t bytes, c10::Stream stream, std::unique_lock<std::mutex>& lock) {
  while (true) {
    backlog->release_arrived();
    if (backlog->has_room_for(bytes)) return true;
    const auto own = backlog->by_stream.find(stream);
    if (own == backlog->by_stream.end()) return false;
    std::list<Bounce> oldest;
    oldest.splice(oldest.end(), own->second, own->second.begin());
    lock.unlock();
    oldest.front().wait();
    lock.lock();
  }
}

}  // namespace

Bounce::Bounce(c10::Stream stream, int64_t bytes)
    : stream_(stream),
      bytes_(bytes),
      done_(stream.device_type()),
      memory_(at::getHostAllocator(stream.device_type())->allocate(bytes)) {
  backlog->pinned_bytes += pinned_size(bytes_);
}

Bounce::~Bounce() { backlog->pinned_bytes -= pinned_size(bytes_); }

BounceRing::BounceRing(const Port& port, int64_t bytes_each, int64_t wanted)
    : stream_(port.stream) {
  const int64_t fewest = std::min<int64_t>(wanted, 2);
  const int64_t size = pinned_size(bytes_each);
  int64_t count = wanted * size <= kMostPinnedBytes ? wanted : fewest;
  std::unique_lock lock(backlog->mutex);
  if (!make_room(count * size, stream_, lock)) count = fewest;
  while (std::ssize(bounces_) < count) bounces_.emplace_back(stream_, bytes_each);
}

BounceRing::~BounceRing() {
  bounces_.remove_if([](const Bounce& bounce) { return !bounce.may_be_in_flight(); });
  const std::lock_guard lock(backlog->mutex);
  std::list<Bounce>& own = backlog->by_stream[stream_];
  own.splice(own.end(), bounces_);
}

}  // namespace typedcopy

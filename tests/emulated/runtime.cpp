// A PrivateUse1 device for torch, made to expose mistakes that a real one hides by being fast:
// work is put off until something waits for it, and freed memory is overwritten at once.
// It has no copy of its own. For one thread at a time.
#include <ATen/EmptyTensor.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/Type.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "stream.h"

namespace {

constexpr auto kType = c10::kPrivateUse1;
constexpr int kDevices = 2, kStreamsPerDevice = 3;
constexpr size_t kArenaBytes = size_t{8} << 30;
constexpr int kPoison = 0xee;
constexpr size_t kMostPoisonedBytes = 256 << 20;  // larger blocks are only touched here and there

struct State {
  int64_t bus_bytes, waits, pinned_peak;
  int64_t allocations_left = -1;  // before one fails
  int64_t maps_pinned_memory = 1;
  int64_t is_capturing = 0;  // only what it answers: the work runs all the same
} state;

std::string launches;  // a line for each

char* const arenas = static_cast<char*>(mmap(nullptr, kDevices* kArenaBytes, PROT_NONE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));

void with_memory(std::initializer_list<int> devices, const std::function<void()>& task) {
  const auto protect = [&](int access) {
    for (const int device : devices) {
      if (device >= 0) mprotect(arenas + device * kArenaBytes, kArenaBytes, access);
    }
  };
  protect(PROT_READ | PROT_WRITE);
  task();
  protect(PROT_NONE);
}

void spend_allocation() {
  TORCH_CHECK_WITH(OutOfMemoryError, state.allocations_left < 0 || state.allocations_left-- > 0,
                   "the emulated device is out of memory");
}

bool is_pinned(const void* host);
Allocations allocations();

Allocations& on_devices = *new Allocations;
std::string spoiled;  // each kernel with this in its name leaves out the work of one thread

// As on a GPU, a kernel that traps is reported by a later wait. Unlike a GPU, the device recovers.
std::exception_ptr trap;

void run_or_trap(const std::function<void()>& task) {
  try {
    task();
  } catch (...) {
    trap = std::current_exception();
  }
}

void wait_for(const auto& event) {
  ++state.waits;
  event.finish();
  if (trap) std::rethrow_exception(std::exchange(trap, nullptr));
}

struct Stream final : EmulatedStream {
  int device() const;
  void enqueue(std::function<void()> task, int peer) override {
    tasks.push_back([=, this] { with_memory({device(), peer}, [&] { run_or_trap(task); }); });
  }
  void count_bus_bytes(int64_t bytes) override { state.bus_bytes += bytes; }
  void note_launch(const std::type_info& kernel) override {
    launches += c10::demangle(kernel.name()) + '\n';
  }
  bool is_spoiled(const std::type_info& kernel) override {
    return !spoiled.empty() && c10::demangle(kernel.name()).find(spoiled) != std::string::npos;
  }
  Allocations allocations() override { return ::allocations(); }
  bool is_pinned(const void* host) override { return ::is_pinned(host); }
  bool maps_pinned_memory() override { return state.maps_pinned_memory; }
  bool is_capturing() override { return state.is_capturing; }

  int64_t enqueued() const { return done + tasks.size(); }
  void run_until(int64_t count) {
    while (done < count) {
      tasks.front()();
      tasks.pop_front();
      ++done;
    }
  }

  std::deque<std::function<void()>> tasks;
  int64_t done = 0;
  std::multimap<size_t, char*> free_blocks;  // as in CUDA, reused at once, on this stream only
};

auto& streams = *new std::array<Stream, kDevices * kStreamsPerDevice>;  // outlives every tensor
int current_device = 0, current_streams[kDevices] = {};

int Stream::device() const { return (this - streams.data()) / kStreamsPerDevice; }
Stream& stream_of(c10::Stream s) { return streams[s.device_index() * kStreamsPerDevice + s.id()]; }

struct Event {
  Stream* stream;
  int64_t count;
  bool done() const { return stream->done >= count; }
  void finish() const { stream->run_until(count); }
};

Event event_on(Stream& stream) { return {&stream, stream.enqueued()}; }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  c10::Device getDevice() const override { return {kType, c10::DeviceIndex(current_device)}; }
  void uncheckedSetDevice(c10::Device d) const noexcept override { current_device = d.index(); }
  void setDevice(c10::Device d) const override {
    TORCH_CHECK(d.index() >= 0 && d.index() < kDevices, "no such device");
    current_device = d.index();
  }
  c10::Device exchangeDevice(c10::Device d) const override {
    const c10::Device before = getDevice();
    setDevice(d);
    return before;
  }

  c10::Stream getStream(c10::Device d) const override {
    if (!d.has_index()) d = getDevice();
    return c10::Stream(c10::Stream::UNSAFE, d, current_streams[d.index()]);
  }
  c10::Stream getDefaultStream(c10::Device d) const override {
    return c10::Stream(c10::Stream::DEFAULT, d);
  }
  c10::Stream getNewStream(c10::Device d, int) const override {
    static int next = 0;
    return c10::Stream(c10::Stream::UNSAFE, d, 1 + next++ % (kStreamsPerDevice - 1));
  }
  c10::Stream exchangeStream(c10::Stream s) const override {
    const c10::Stream before = getStream(s.device());
    current_streams[s.device_index()] = s.id();
    return before;
  }
  void* getStreamNativeHandle(c10::Stream s) const override {
    return static_cast<EmulatedStream*>(&stream_of(s));
  }
  bool queryStream(const c10::Stream& s) const override { return stream_of(s).tasks.empty(); }
  void synchronizeStream(const c10::Stream& s) const override { wait_for(event_on(stream_of(s))); }
  void synchronizeDevice(c10::DeviceIndex device) const override {
    for (Stream& stream : streams) {
      if (stream.device() == device) event_on(stream).finish();
    }
  }

  void record(void** event, const c10::Stream& s, c10::DeviceIndex, c10::EventFlag) const override {
    delete static_cast<Event*>(*event);
    *event = new Event(event_on(stream_of(s)));
  }
  void block(void* event, const c10::Stream& s) const override {
    stream_of(s).tasks.push_back([awaited = *static_cast<Event*>(event)] { awaited.finish(); });
  }
  bool queryEvent(void* event) const override { return static_cast<Event*>(event)->done(); }
  void synchronizeEvent(void* event) const override { wait_for(*static_cast<Event*>(event)); }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
};

struct DeviceAllocator final : c10::Allocator {
  struct Block {
    Stream* stream;
    char* data;
    size_t bytes;
  };

  c10::DataPtr allocate(size_t wanted) override {
    spend_allocation();
    const size_t bytes = std::bit_ceil(std::max<size_t>(wanted, 512));
    Stream& stream = stream_of(Guard().getStream(Guard().getDevice()));
    char* data = arenas + current_device * kArenaBytes + used[current_device];
    const auto reused = stream.free_blocks.extract(bytes);
    if (reused) data = reused.mapped();
    on_devices[data] = wanted;
    if (!reused) {
      used[current_device] += bytes;
      TORCH_CHECK_WITH(OutOfMemoryError, used[current_device] <= kArenaBytes, "the arena is full");
    }
    return {data, new Block{&stream, data, bytes}, release, Guard().getDevice()};
  }

  static void release(void* context) {
    const Block block = *std::unique_ptr<Block>(static_cast<Block*>(context));
    const size_t poisoned = std::min(block.bytes, kMostPoisonedBytes);
    block.stream->enqueue([=] { std::memset(block.data, kPoison, poisoned); }, -1);
    block.stream->free_blocks.emplace(block.bytes, block.data);
    on_devices.erase(block.data);
  }

  void copy_data(void*, const void*, size_t) const override { TORCH_CHECK(false); }

  size_t used[kDevices] = {};
} device_allocator;

struct PinnedAllocator final : at::HostAllocator {
  struct Block {
    size_t bytes;
    bool freed = false;
    std::vector<Event> uses = {};
  };
  static inline auto& blocks = *new std::map<const char*, Block>;

  c10::DataPtr allocate(size_t bytes) override {
    spend_allocation();
    empty_cache();
    char* const data = static_cast<char*>(std::aligned_alloc(64, (bytes / 64 + 1) * 64));
    blocks.emplace(data, Block{bytes});
    int64_t held = 0;
    for (const auto& [_, block] : blocks) held += block.bytes;
    state.pinned_peak = std::max(state.pinned_peak, held);
    return {data, data, release, c10::kCPU};
  }

  static void release(void* data) {
    blocks.at(static_cast<char*>(data)).freed = true;
    PinnedAllocator().empty_cache();
  }

  void empty_cache() override {
    std::erase_if(blocks, [](const auto& entry) {
      const auto& [data, block] = entry;
      if (!block.freed || !std::ranges::all_of(block.uses, &Event::done)) return false;
      explicit_bzero(const_cast<char*>(data), block.bytes);
      std::free(const_cast<char*>(data));
      return true;
    });
  }

  bool record_event(void*, void* context, c10::Stream s) override {
    const auto found = blocks.find(static_cast<char*>(context));
    if (found != blocks.end()) found->second.uses.push_back(event_on(stream_of(s)));
    return found != blocks.end();
  }

  void copy_data(void* dst, const void* src, size_t bytes) const override {
    std::memcpy(dst, src, bytes);
  }
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}
} pinned_allocator;

bool is_pinned(const void* host) {
  auto after = PinnedAllocator::blocks.upper_bound(static_cast<const char*>(host));
  if (after == PinnedAllocator::blocks.begin()) return false;
  --after;
  return host < after->first + after->second.bytes;
}

Allocations allocations() {
  Allocations all = on_devices;
  for (const auto& [data, block] : PinnedAllocator::blocks) all[data] = block.bytes;
  return all;
}

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator; }
};

using std::optional;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

at::Tensor empty(at::IntArrayRef size, optional<at::ScalarType> dtype, optional<at::Layout>,
                 optional<at::Device> device, optional<bool>, optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(size, &device_allocator, kKeys, c10::dtype_or_default(dtype),
                                   format);
}

at::Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride,
                         optional<at::ScalarType> dtype, optional<at::Layout>,
                         optional<at::Device> device, optional<bool>) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(size, stride, &device_allocator, kKeys,
                                           c10::dtype_or_default(dtype));
}

at::Tensor& set_(at::Tensor& self, at::Storage storage, int64_t offset, at::IntArrayRef size,
                 at::IntArrayRef stride) {
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  self.unsafeGetTensorImpl()->set_sizes_and_strides(size, stride, offset);
  return self;
}

const bool registered = [] {
  madvise(arenas, kDevices * kArenaBytes, MADV_HUGEPAGE);  // fewer pages to protect for each task
  c10::SetAllocator(kType, &device_allocator);
  at::setHostAllocator(kType, &pinned_allocator);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  return true;
}();

}  // namespace

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("empty.memory_format", empty);
  m.impl("empty_strided", empty_strided);
  m.impl("set_.source_Storage_storage_offset", set_);
  m.impl("as_strided", at::native::as_strided_tensorimpl);
  m.impl("view", at::native::view);
  m.impl("_reshape_alias", at::native::_reshape_alias);
}

// For the tests, through ctypes.
#pragma GCC visibility push(default)
extern "C" {

State* emulated_state() { return &state; }

// The kernels since the last call.
const char* emulated_launches() {
  static std::string taken;
  taken = std::exchange(launches, {});
  return taken.c_str();
}

void emulated_spoil(const char* kernels) { spoiled = kernels; }

// torch.accelerator.synchronize skips this device in torch 2.11. Returns why a kernel trapped, or
// "".
const char* emulated_synchronize() {
  static std::string problem;
  problem.clear();
  try {
    for (Stream& stream : streams) event_on(stream).finish();
    if (trap) std::rethrow_exception(std::exchange(trap, nullptr));
  } catch (const std::exception& error) {
    problem = error.what();
  }
  return problem.c_str();
}

// A way in and out that owes nothing to typedcopy. It waits for nothing, either.
void emulated_memcpy(void* dst, const void* src, size_t bytes) {
  with_memory({0, 1}, [=] { std::memcpy(dst, src, bytes); });
}
}
#pragma GCC visibility pop

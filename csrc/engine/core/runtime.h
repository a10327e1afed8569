// What the engine needs from the program around it: types, threads, memory and a device's queue.
#pragma once

#include <memory>

#include "device/primitives.h"
#include "engine/core/array.h"
#include "engine/cpu/machine.h"
#include "scalar/number.h"

namespace typedcopy {

// Waking a thread takes about as long as moving this many bytes.
inline constexpr int64_t kBytesPerThread = 128 << 10;
// torch handles up to this many elements on one thread. A process that has started no threads can
// fork safely, so we must not start them sooner than torch would.
inline constexpr int64_t kSerialElements = 1 << 15;

struct Work {
  int64_t elements;
  int64_t width;  // the bytes moved for each element

  int64_t shares() const {
    return elements > kSerialElements ? elements * width / kBytesPerThread : 1;
  }
};

using Tasks = std::function<void(int64_t first, int64_t last)>;
using Memory = std::shared_ptr<char>;

// A Runtime stands for one place: the host, or one device. All arrays of a call are in that place.
class Runtime {
 public:
  struct Device {
    const device::Primitives& primitives;
    device::Queue queue;
  };

  virtual const cpu::Machine& machine() const = 0;
  virtual const Device* device() const = 0;  // null for the host

  // The declared type that has these traits. Throws if there is none.
  virtual const ScalarInfo& find_scalar(Kind kind, int width, bool is_signed) const = 0;
  virtual TorchCastRules cast_rules(const ScalarInfo& dst) const = 0;

  // A cast that the engine is not trusted with goes to `copy_elsewhere`.
  virtual bool trusts(const ScalarInfo& dst, const ScalarInfo& src) const = 0;
  virtual void copy_elsewhere(const Array& dst, const Array& src) const = 0;

  // On a device, the memory may be freed as soon as the work that uses it is queued.
  virtual Memory allocate(int64_t bytes) const = 0;
  // Copies from the device to the host, once the queued work is done.
  virtual void download(void* dst, const char* src, int64_t bytes) const = 0;

  virtual int threads() const = 0;
  // Calls run(first, last) for ranges of at least `least` tasks. Calls may nest.
  virtual void in_parallel(int64_t tasks, int64_t least, const Tasks& run) const = 0;

  // Runs tasks of similar cost as in_parallel does, on as many threads as their work is worth.
  template <class Run>
  void share(int64_t tasks, Work work, const Run& run) const {
    if (work.shares() < 2) return run(0, tasks);
    in_parallel(tasks, ceil_div(tasks, work.shares()), std::cref(run));
  }

  template <class T>
  const ScalarInfo& scalar() const {
    using F = FormatOf<T>;
    return find_scalar(F::kind, F::bytes, IsSigned<Real<F>>);
  }

  // What a narrow float, real or complex, or a small integer is computed in. Any other type is its
  // own.
  const ScalarInfo& computed(const ScalarInfo& stored) const {
    if (is_small_integer(stored)) return find_scalar(Kind::Integer, 1, stored.range.is_signed);
    if (!is_narrow_float(stored)) return stored;
    return stored.kind == Kind::Float ? scalar<float>() : scalar<math::Complex<float>>();
  }

 protected:
  ~Runtime() = default;
};

}  // namespace typedcopy

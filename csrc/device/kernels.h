// What a device kernel is. Kernels are plain C++, which any backend can launch.
// Backends include this header, and primitives.h.
//
// A kernel is a value that holds its arguments. It runs in `blocks()` thread blocks of kThreads.
// The threads of each share one `Shared`, and all finish `load` before any starts `store`.
#pragma once

#include "scalar/format.h"

// nvcc unrolls any loop unless it is told otherwise. For most loops that only costs compile time.
#ifdef __CUDA_ARCH__
#define TYPEDCOPY_DEVICE_UNROLL _Pragma("unroll")
#define TYPEDCOPY_DEVICE_LOOP _Pragma("unroll 1")
#else
#define TYPEDCOPY_DEVICE_UNROLL
#define TYPEDCOPY_DEVICE_LOOP
#endif

#ifdef __CUDACC__
#define TYPEDCOPY_DEVICE_CALL __host__ __device__ __noinline__
#else
#define TYPEDCOPY_DEVICE_CALL [[gnu::noinline]]
#endif

namespace typedcopy::device {

inline constexpr int kThreads = 256;

struct Thread {
  int64_t block;
  int index;
};

// A base for a kernel that shares nothing between threads, and does all its work in `store`.
struct Unshared {
  struct Shared {};
  TYPEDCOPY_INLINE void load(Thread, Shared&) const {}
};

// The units of work that fall to one thread. Neighbouring threads have neighbouring units.
//
// A thread starts all its loads before it waits for one, so it must not branch between them. Past
// the end it therefore takes its first unit again, which only repeats a read and a write.
template <int Count>
struct Turns {
  uint32_t at[Count];
  bool is_idle;

  TYPEDCOPY_INLINE Turns(Thread thread, uint32_t units) {
    const uint32_t first = uint32_t(thread.block) * (Count * kThreads) + thread.index;
    is_idle = first >= units;
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; ++i) {
      at[i] = first + i * kThreads < units ? first + i * kThreads : first;
    }
  }

  static constexpr int64_t blocks(int64_t units) { return (units - 1) / (Count * kThreads) + 1; }
};

// This takes x by value, since nvcc 13.0 crashes on a bit cast through a reference.
template <class To, class From>
TYPEDCOPY_INLINE To bits_as(From x) {
  return __builtin_bit_cast(To, x);
}

// A backend whose processor converts a narrow float specialises Hardware, with either or both of
//
//   static uint64_t widen(Word<2 * F::bytes>);
//   static Word<2 * F::bytes> narrow(uint64_t);  // to nearest even
//   static constexpr bool saturates;             // whether `narrow` does
//
// They cast between the bits of two F and those of two float32, and may give any NaN for a NaN.
template <class F>
struct Hardware {};

}  // namespace typedcopy::device

// Which kernel serves a copy on a device, and its arguments.
#pragma once

#include <bit>

#include "engine/transfer.h"

// nvcc unrolls any loop unless it is told otherwise, which for most only costs compile time.
#ifdef __CUDA_ARCH__
#define TYPEDCOPY_DEVICE_UNROLL _Pragma("unroll")
#define TYPEDCOPY_DEVICE_LOOP _Pragma("unroll 1")
#else
#define TYPEDCOPY_DEVICE_UNROLL
#define TYPEDCOPY_DEVICE_LOOP
#endif

namespace typedcopy::device {

inline constexpr int kThreads = 256;

enum class Pattern { Contiguous, Transpose, Strided };

// A divisor that is known ahead of the launch. A device has no instruction to divide, but below
// 2^31 a multiplication and a shift do (Granlund and Montgomery).
struct Divisor {
  int64_t value;
  uint32_t multiplier;  // 0 if dividends are too large for that
  uint32_t shift;

  Divisor() = default;
  Divisor(int64_t value, int64_t max_dividend) : value(value), multiplier(0), shift(0) {
    if (max_dividend > INT32_MAX) return;
    shift = std::bit_width(uint64_t(value - 1));
    multiplier = (((uint64_t{1} << shift) - value) << 32) / value + 1;
  }

  // Returns the remainder, and leaves the quotient in `n`.
  TYPEDCOPY_INLINE int64_t split(int64_t& n) const {
    const uint32_t low = uint32_t(n);
    const int64_t whole = n;
    n = multiplier ? (uint32_t(uint64_t(low) * multiplier >> 32) + low) >> shift : n / value;
    return whole - n * value;
  }
};

// The dimensions that a kernel walks by a linear index, innermost first.
struct Indexer {
  int rank;
  int64_t count;
  struct {
    Divisor size;
    int64_t dst, src;
  } dims[kMaxRank];

  TYPEDCOPY_INLINE void locate(int64_t index, int64_t& dst, int64_t& src) const {
    dst = src = 0;
    TYPEDCOPY_DEVICE_LOOP for (int i = 0; i < rank; ++i) {
      const int64_t at = i < rank - 1 ? dims[i].size.split(index) : index;
      dst += at * dims[i].dst;
      src += at * dims[i].src;
    }
  }
};

// The sign bits of one side.
struct Signs {
  bool negated;
  bool conjugated;
};

struct Operands {
  char* dst;
  const char* src;
  Signs dst_signs;
  Signs src_signs;
  Habits habits;
};

struct Plan {
  Pattern pattern;
  // For a copy that changes no bits: the width, up to 16, of the words that it moves. Else 0.
  int word;
  bool ordered;   // dst repeats memory, so one thread does all the writes
  int alignment;  // of both sides' runs, in elements
  Operands operands;
  Dim cols, rows;  // Transpose: the dimensions along which dst and src run
  Indexer outer;   // all the others
};

Plan make_plan(const Transfer& transfer);

const char* describe(const Plan& plan);

}  // namespace typedcopy::device

// Which kernel serves a copy on a device, and its arguments.
#pragma once

#include "core/transfer.h"

namespace typedcopy::device {

inline constexpr int kThreads = 256;

enum class Kernel { Contiguous, Transpose, Strided };

// A dimension, ready to be divided by. Below 2^31 a multiplication and a shift do that.
struct Divisor : Dim {
  uint32_t multiplier;
  uint32_t shift;
};

// The dimensions that a kernel walks by a linear index, innermost first.
struct Indexer {
  int rank;
  bool wide;  // an index can reach 2^31
  int64_t count;
  Divisor dims[kMaxRank];

  TYPEDCOPY_INLINE void locate(int64_t index, int64_t& dst, int64_t& src) const {
    dst = src = 0;
    for (int i = 0; i < rank; ++i) {
      const Divisor& dim = dims[i];
      int64_t outer = 0;
      if (i < rank - 1) {
        const uint32_t low = uint32_t(index);
        outer = wide ? index / dim.size
                     : (uint32_t(uint64_t(low) * dim.multiplier >> 32) + low) >> dim.shift;
      }
      dst += (index - outer * dim.size) * dim.dst;
      src += (index - outer * dim.size) * dim.src;
      index = outer;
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
  bool saturate;
};

struct Plan {
  Kernel kernel;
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

// How a fold is shared among a device's threads.
//
// A group of neighbouring threads serves one part of one element of dst. If that takes more than
// one part, the parts go to a buffer, which is folded in turn. So there are no atomics, and a sum
// is the same in every run.
#pragma once

#include "engine/core/transfer.h"
#include "engine/device/core/indexer.h"
#include "engine/map/fold.h"

namespace typedcopy::device {

inline constexpr int kWarp = 32;
inline constexpr int kMaxBlockSize = 1024;
inline constexpr int kMaxCoarsening = 1024;

// With eight thread blocks on a multiprocessor and four loads of 16 bytes in flight for each
// thread, memory has several times the requests that it needs to stay busy. Sixteen loads make the
// shuffles a small part of a thread's work, and still split 64 MiB among a thousand thread blocks.
struct FoldLaunch {
  int block_size = 256;  // a power of two, of at least a warp
  int coarsening = 16;   // loads for each thread
};

// A thread block of `block_size` threads is divided into groups of `group` threads, which combine
// what they have gathered. Both numbers are powers of two.
struct Groups {
  int block_size;
  int group;

  int64_t blocks(int64_t groups) const { return ceil_div(groups, block_size / group); }

  // Which group a thread is in, and where in it.
  TYPEDCOPY_INLINE uint64_t number(Thread thread) const {
    return (uint64_t(thread.block) * block_size + thread.index) >> shift;
  }
  TYPEDCOPY_INLINE int member(Thread thread) const { return thread.index & (group - 1); }

  int shift = std::countr_zero(unsigned(group));
};

struct FoldPlan : Groups {
  Fold fold;
  char* dst;
  const char* src;
  StoredType stored;  // src's
  bool packed;        // a load takes 16 bytes
  int loads;          // for each thread
  int64_t parts;
  Indexer<uint64_t, 1> within;   // the loads for one element of dst, in src
  Indexer<uint64_t, 2> outputs;  // in dst and src
};

// The layout must be in src's order. If the fold has several parts, dst's strides are multiplied by
// their number, and the parts of an element are written next to one another.
FoldPlan make_fold_plan(Fold fold, const Transfer& transfer, FoldLaunch launch);

}  // namespace typedcopy::device

// How a fold is shared among a device's threads.
//
// A group of neighbouring threads serves one part of one element of dst. If that takes more than
// one part, the parts go to a buffer, which is folded in turn. So there are no atomics, and a sum
// is the same in every run.
#pragma once

#include "engine/device/plan.h"
#include "engine/fold.h"

namespace typedcopy::device {

inline constexpr int kWarp = 32;
inline constexpr int kMaxBlockSize = 1024;
inline constexpr int kMaxCoarsening = 1024;

// With eight blocks on a multiprocessor and four loads of 16 bytes in flight for each thread,
// memory has several times the requests that it needs to stay busy. Sixteen loads make the
// shuffles a small part of a thread's work, and still split 64 MiB into a thousand blocks.
struct FoldLaunch {
  int block_size = 256;  // a power of two, of at least a warp
  int coarsening = 16;   // loads for each thread
};

struct FoldPlan {
  Fold fold;
  char* dst;
  const char* src;
  int scalar;  // src's id
  Signs signs;
  bool packed;  // a load takes 16 bytes
  int block_size;
  int group;       // a power of two
  int loads;       // for each thread
  int64_t length;  // loads for each element of dst
  int64_t outputs;
  int64_t parts;
  Indexer indexer;  // the folded dimensions, then the others
};

// The layout is in src's order. With several parts, dst's strides are that many times as long,
// and the parts of an element are adjacent.
FoldPlan make_fold_plan(Fold fold, const Transfer& transfer, FoldLaunch launch);

}  // namespace typedcopy::device

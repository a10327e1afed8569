// When a result is written past the cache.
#pragma once

#include "engine/cpu/machine.h"

namespace typedcopy::cpu {

// Streamed stores are faster, but the next operator then reads the result from memory. That is
// a loss while much of it would have stayed in the cache, which depends on all that passes through.
// Several threads read the cache far faster than memory, so they have more to lose than one has,
// and on chiplet processors every eight cores bring another slice of it.
inline int64_t most_bytes_kept(const Machine& machine, int threads) {
  const int64_t for_one = machine.cache_bytes * 11 / 8;
  return threads == 1 ? for_one : 2 * for_one * ceil_div(threads, 8);
}

inline bool should_stream(const Machine& machine, int64_t written, int64_t read, int threads) {
  return written + read > most_bytes_kept(machine, threads);
}

}  // namespace typedcopy::cpu

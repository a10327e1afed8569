// Decides whether a result is streamed, which is to say written past the cache.
#pragma once

#include "engine/cpu/machine.h"
#include "engine/cpu/pages.h"

namespace typedcopy::cpu {

enum class Writes {
  InOrder,
  Scattered,       // in short runs that lie far apart, as in a transpose
  FewerThanReads,  // src has gaps, and its stride is at least twice dst's
};

// What a copy, a map or the decoding of a block format does to memory.
struct Traffic {
  int64_t written, read;  // in bytes
  int threads = 1;
  Writes writes = Writes::InOrder;
  bool brings_dst_into_cache = false;  // it also reads dst, or touches dst's pages first
  bool is_tile_of_streamed = false;    // it is one tile of a larger job that streams
  const char* dst = nullptr;           // if given, the system is asked whether it is untouched
};

// Streamed stores are faster, but the next operator must then read the result from memory. So it is
// better not to stream while much of the result would stay in the cache, which depends on the bytes
// both read and written. The limit is higher for several threads: they gain more from the cache
// than one does, and on chiplet processors every eight cores bring another slice of it.
inline int64_t most_bytes_kept(const Machine& machine, int threads) {
  const int64_t for_one = machine.cache_bytes * 11 / 8;
  return threads == 1 ? for_one : 2 * for_one * ceil_div(threads, 8);
}

inline bool should_stream(const Machine& machine, const Traffic& traffic) {
  if (traffic.brings_dst_into_cache) return false;
  // Streaming is a stage of its own that only writes, and the reads would wait for it.
  if (traffic.writes == Writes::FewerThanReads) return false;
  if (traffic.is_tile_of_streamed) return true;
  // Fetching scattered lines of dst costs more than the next operator gains from a cached result.
  const int64_t limit = traffic.writes == Writes::Scattered
                            ? machine.cache_bytes
                            : most_bytes_kept(machine, traffic.threads);
  if (traffic.written + traffic.read <= limit) return false;
  // The system clears a new page at its first use, which leaves the page in the cache.
  return !traffic.dst || !is_untouched(traffic.dst, traffic.written);
}

}  // namespace typedcopy::cpu

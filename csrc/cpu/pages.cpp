#include "cpu/pages.h"

#include <sys/mman.h>
#include <unistd.h>

namespace typedcopy::cpu {

bool prepare_fresh_pages(char* data, int64_t bytes) {
  constexpr int64_t kTwoHugePages = 4 << 20;  // enough to contain an aligned one
  if (bytes < kTwoHugePages) return false;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t skip = -uintptr_t(data) % page, length = (bytes - skip) / page * page;
  // The allocator keeps its own records near the ends, so ask about the middle.
  unsigned char resident = 0;
  if (mincore(data + skip + length / 2 / page * page, page, &resident) != 0 || resident & 1) {
    return false;
  }
  madvise(data + skip, length, MADV_HUGEPAGE);  // only advice: a refusal changes nothing
  return true;
}

}  // namespace typedcopy::cpu

#include "engine/cpu/pages.h"

#include <sys/mman.h>
#include <unistd.h>

namespace typedcopy::cpu {

bool is_untouched(const char* data, int64_t bytes) {
  constexpr int64_t kTwoHugePages = 4 << 20;  // enough to contain an aligned one
  if (bytes < kTwoHugePages) return false;
  // The allocator keeps its own records near the ends, so ask about the middle.
  const int64_t page = sysconf(_SC_PAGESIZE);
  void* const middle = reinterpret_cast<void*>(uintptr_t(data + bytes / 2) / page * page);
  unsigned char resident = 0;
  return mincore(middle, page, &resident) == 0 && !(resident & 1);
}

void ask_for_huge_pages(char* data, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t skip = -uintptr_t(data) % page;
  madvise(data + skip, (bytes - skip) / page * page, MADV_HUGEPAGE);  // a refusal changes nothing
}

}  // namespace typedcopy::cpu

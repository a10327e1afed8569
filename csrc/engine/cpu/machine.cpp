#include "engine/cpu/machine.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace typedcopy::cpu {

#define TYPEDCOPY_DECLARE_ISA(isa)                                                  \
  namespace isa {                                                                   \
  extern const CastTable kCastTable;                                                \
  extern const MoveTable kMoveTable;                                                \
  extern const ArithmeticTable kArithmeticTable;                                    \
  extern const StripKernel* const kFusedTable;                                      \
  inline Machine with_cache(int64_t bytes) {                                        \
    return {#isa, &kCastTable, &kMoveTable, &kArithmeticTable, kFusedTable, bytes}; \
  }                                                                                 \
  }
TYPEDCOPY_DECLARE_ISA(baseline)
TYPEDCOPY_DECLARE_ISA(avx2)
TYPEDCOPY_DECLARE_ISA(avx512)

namespace {

// The last level is shared with other cores and other tenants, and on chiplet processors the C
// library adds up slices that one core cannot reach. So count on half of it, and of 32 MiB at most.
int64_t usable_cache_bytes() {
  constexpr int64_t kLargestSlice = 32 << 20;
  const int64_t level2 = sysconf(_SC_LEVEL2_CACHE_SIZE), level3 = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return std::max(level2, (level3 > 0 ? std::min(level3, kLargestSlice) : kLargestSlice) / 2);
}

}  // namespace

Machine detect_machine(std::string_view cap) {
  if (!cap.empty() && cap != "baseline" && cap != "avx2" && cap != "avx512") {
    throw std::invalid_argument("TYPEDCOPY_ISA must be baseline, avx2 or avx512, not '" +
                                std::string(cap) + "'");
  }
  const int64_t cache = usable_cache_bytes();
#ifdef __x86_64__
  // Every processor with AVX2 has F16C.
  if (cap != "baseline" && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (cap != "avx2" && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      return avx512::with_cache(cache);
    }
    return avx2::with_cache(cache);
  }
#endif
  return baseline::with_cache(cache);
}

}  // namespace typedcopy::cpu

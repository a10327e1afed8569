#include "engine/cpu/machine.h"

#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace typedcopy::cpu {

// The build defines TYPEDCOPY_INSTRUCTION_SETS, from typedcopy/_build/instruction_sets.py. It lists
// the sets widest first, and applies its first argument to each set of this architecture, and its
// second to each of the others.
#define TYPEDCOPY_DECLARE(isa, is_supported)                                                      \
  namespace isa {                                                                                 \
  extern const CastTable kCastTable;                                                              \
  extern const Kernel* const* const kSpacedCasts;                                                 \
  extern const MoveTable kMoveTable;                                                              \
  extern const ArithmeticTable kArithmeticTable;                                                  \
  extern const StripKernel* const kFusedTable;                                                    \
  inline Machine with_cache(int64_t bytes) {                                                      \
    return {#isa, &kCastTable, kSpacedCasts, &kMoveTable, &kArithmeticTable, kFusedTable, bytes}; \
  }                                                                                               \
  }
#define TYPEDCOPY_SKIP(isa)
TYPEDCOPY_INSTRUCTION_SETS(TYPEDCOPY_DECLARE, TYPEDCOPY_SKIP)

namespace {

struct InstructionSet {
  std::string_view name;
  Machine (*with_cache)(int64_t bytes);  // null if this processor lacks the set
};

std::vector<InstructionSet> instruction_sets() {
#define TYPEDCOPY_BUILT(isa, is_supported) {#isa, is_supported ? isa::with_cache : nullptr},
#define TYPEDCOPY_FOREIGN(isa) {#isa, nullptr},
  return {TYPEDCOPY_INSTRUCTION_SETS(TYPEDCOPY_BUILT, TYPEDCOPY_FOREIGN)};
}

// The names as "a, b or c", narrowest first.
std::string names_of(const std::vector<InstructionSet>& sets) {
  std::string names(sets.back().name);
  for (int i = sets.size() - 2; i >= 0; --i) names.append(i ? ", " : " or ").append(sets[i].name);
  return names;
}

// The last-level cache is shared with other cores and other tenants, and on chiplet processors the
// C library adds up slices that one core cannot reach. So count on half of it, and at most 16 MiB.
int64_t usable_cache_bytes() {
  constexpr int64_t kLargestSlice = 32 << 20;
  const int64_t level2 = sysconf(_SC_LEVEL2_CACHE_SIZE), level3 = sysconf(_SC_LEVEL3_CACHE_SIZE);
  return std::max(level2, (level3 > 0 ? std::min(level3, kLargestSlice) : kLargestSlice) / 2);
}

// Zen 3 is known to need software prefetching. Zen 4 is of the same family, but has AVX-512.
bool needs_software_prefetch() {
#ifdef __x86_64__
  return __builtin_cpu_is("amdfam19h") && !__builtin_cpu_supports("avx512f");
#else
  return false;
#endif
}

}  // namespace

std::vector<Machine> usable_machines(std::string_view cap) {
  const std::vector<InstructionSet> sets = instruction_sets();
  auto set = cap.empty() ? sets.begin() : std::ranges::find(sets, cap, &InstructionSet::name);
  if (set == sets.end()) {
    throw std::invalid_argument("TYPEDCOPY_ISA must be " + names_of(sets) + ", not '" +
                                std::string(cap) + "'");
  }
  std::vector<Machine> machines;
  for (; set != sets.end(); ++set) {
    if (!set->with_cache) continue;
    machines.push_back(set->with_cache(usable_cache_bytes()));
    machines.back().needs_software_prefetch = needs_software_prefetch();
  }
  return machines;
}

Machine detect_machine(std::string_view cap) { return usable_machines(cap).front(); }

}  // namespace typedcopy::cpu

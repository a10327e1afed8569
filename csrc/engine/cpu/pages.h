// The cost of touching memory for the first time.
#pragma once

#include <cstdint>

namespace typedcopy::cpu {

// Whether memory is large enough to hold a huge page, and has not been used yet.
bool is_untouched(const char* data, int64_t bytes);

// For such memory, if it is about to be written whole. It then faults once in 2 MiB, not in 4 KiB.
void ask_for_huge_pages(char* data, int64_t bytes);

}  // namespace typedcopy::cpu

// The cost of touching memory for the first time.
#pragma once

#include <cstdint>

namespace typedcopy::cpu {

// Whether memory is large enough to hold a huge page, and has not been used yet.
bool is_untouched(const char* data, int64_t bytes);

// Untouched memory that is about to be written whole then faults once per 2 MiB, not per 4 KiB.
void ask_for_huge_pages(char* data, int64_t bytes);

}  // namespace typedcopy::cpu

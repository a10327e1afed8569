// The cost of touching memory for the first time.
#pragma once

#include <cstdint>

namespace typedcopy::cpu {

// For memory that is about to be written whole. If it is large and still untouched, asks for huge
// pages, so that it faults once in 2 MiB instead of once in 4 KiB, and returns true.
bool prepare_fresh_pages(char* data, int64_t bytes);

}  // namespace typedcopy::cpu

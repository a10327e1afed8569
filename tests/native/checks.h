// Each check runs on one instruction set. `cases` is the number of random cases for the cheapest
// checks, and the others run a fraction of it.
#pragma once

#include "engine/cpu/machine.h"

namespace typedcopy::checks {

// Prints and counts a failure. Returns false.
[[gnu::format(printf, 1, 2)]] bool fail(const char* format, ...);

struct Coverage {
  int reached, all;
};

// Returns how many pairs of types there are.
int check_casts(const cpu::Machine& machine);
// Returns how many kinds of stage the copy plans had.
Coverage check_layouts(const cpu::Machine& machine, int cases);
// Returns how many of the fused functions agree with their definitions.
Coverage check_fused(const cpu::Machine& machine, int cases);

void check_convert(const cpu::Machine& machine, int cases);
void check_quantize(const cpu::Machine& machine, int cases);
void check_formats(const cpu::Machine& machine, int cases);
void check_folds(const cpu::Machine& machine, int cases);
void check_fill(const cpu::Machine& machine, int cases);
void check_user_code(const cpu::Machine& machine, int cases);

// This check runs no kernel, so it needs no machine.
void check_overlap(int cases);

}  // namespace typedcopy::checks

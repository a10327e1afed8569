// Checks the engine against plain loops, bit for bit, on every instruction set that the
// processor has. It needs no torch, so it runs under sanitizers, cross-compilers and
// emulators: see tools/check_kernels.py.
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "checks.h"
#include "support/samples.h"

// The build defines TYPEDCOPY_INSTRUCTION_SETS: see csrc/engine/cpu/machine.cpp.
#define DECLARE(set, is_supported)  \
  namespace typedcopy::cpu::set {   \
  void check_operations(int cases); \
  }
#define SKIP(set)
TYPEDCOPY_INSTRUCTION_SETS(DECLARE, SKIP)

namespace typedcopy::checks {
namespace {

int failures = 0;

void check_operations(std::string_view isa, int cases) {
#define CHECK(set, is_supported) \
  if (isa == #set) cpu::set::check_operations(cases);
  TYPEDCOPY_INSTRUCTION_SETS(CHECK, SKIP)
}

void check_instruction_set(const cpu::Machine& machine, int cases) {
  restart_samples();  // so that a failure is the same when its set is checked alone
  check_operations(machine.isa, cases);
  const int pairs = check_casts(machine);
  const Coverage stages = check_layouts(machine, cases);
  const Coverage functions = check_fused(machine, cases);
  check_convert(machine, cases);
  check_quantize(machine, cases);
  check_folds(machine, cases);
  check_fill(machine, cases);
  check_user_code(machine, cases);
  check_formats(machine, cases);
  std::printf(
      "%s: %d pairs, %d random copies, %d of %d fused functions, %d of %d kinds of stage, %d "
      "failures so far\n",
      machine.isa, pairs, cases, functions.reached, functions.all, stages.reached, stages.all,
      failures);
}

}  // namespace

bool fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::vprintf(format, arguments);
  va_end(arguments);
  std::putchar('\n');
  ++failures;
  return false;
}

}  // namespace typedcopy::checks

int main(int argc, char** argv) {
  using namespace typedcopy;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // a sanitizer ends the program without flushing
  const int cases = argc > 1 ? std::atoi(argv[1]) : 2000;
  checks::check_overlap(cases);
  int sets = 0;
  for (const cpu::Machine& machine : cpu::usable_machines()) {
    if (argc > 2 && std::string_view(machine.isa) != argv[2]) continue;
    checks::check_instruction_set(machine, cases);
    ++sets;
  }
  if (sets == 0) std::printf("this processor lacks %s\n", argv[2]);
  return checks::failures != 0 || sets == 0;
}

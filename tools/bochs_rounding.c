// Preloaded by under_bochs. Bochs 2.7 rounds two conversions wrongly: VCVTPS2PH takes ties away
// from zero, and VCVTUDQ2PS ignores the lowest bit of values from 2^31 up. This sends its two
// routines to the host's own instructions, for round-to-nearest and without exception flags.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <immintrin.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

static uint16_t float_to_half(uint32_t bits) {
  float value;
  memcpy(&value, &bits, 4);
  return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
}

static uint32_t unsigned_to_float(uint32_t integer) {
  const float value = integer;
  memcpy(&integer, &value, 4);
  return integer;
}

// Overwrites the start of a function with `mov rax, to; jmp rax`.
static void redirect(const char* name, void* to) {
  char* const at = dlsym(RTLD_DEFAULT, name);
  if (!at) return;
  mprotect((void*)((uintptr_t)at & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
  memcpy(at, "\x48\xb8", 2);
  memcpy(at + 2, &to, 8);
  memcpy(at + 10, "\xff\xe0", 2);
}

__attribute__((constructor)) static void mend(void) {
  redirect("_Z18float32_to_float16jR14float_status_t", float_to_half);
  redirect("_Z17uint32_to_float32jR14float_status_t", unsigned_to_float);
}

// The capabilities of the instruction set that simd/ is being compiled for.
//
// A kernel chooses its method by a capability. It never asks for a set's name, and never infers
// anything else from the width of a register.
#pragma once

// TYPEDCOPY_OPERATIONS is the header with the set's own operations.
#if defined(__x86_64__)
#define TYPEDCOPY_OPERATIONS "engine/cpu/simd/vector/x86.h"
#elif defined(TYPEDCOPY_NEON)
#define TYPEDCOPY_OPERATIONS "engine/cpu/simd/vector/neon.h"
#endif

#if defined(__AVX512BW__)
#define TYPEDCOPY_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define TYPEDCOPY_VECTOR_BYTES 32
#else
#define TYPEDCOPY_VECTOR_BYTES 16
#endif

namespace typedcopy::cpu::TYPEDCOPY_ISA {

inline constexpr int kVectorBytes = TYPEDCOPY_VECTOR_BYTES;
// x86 shuffles are cheap within a slot of 16 bytes, and dear across slots.
inline constexpr int kSlots = kVectorBytes / 16;

// Each flag says that the operations of portable.h named beside it take only an instruction or two.
struct Capabilities {
  bool streams = false;               // store_streaming, which then does bypass the cache
  bool looks_up = false;              // look_up
  bool look_up_wraps = false;         // look_up reads only the low four bits of an index below 128
  bool looks_up_any_byte = false;     // look_up_any
  bool packs = false;                 // pack_slots, which is cheaper than unzip_slots
  bool converts_halves = false;       // halves_to_floats, floats_to_halves
  bool converts_int64 = false;        // a vector of 64-bit integers to one of doubles
  bool multiplies_and_adds = false;   // multiply_add
  bool saturates_truncation = false;  // truncate_saturating
  bool loads_widened = false;         // load_widened
  bool loads_groups = false;          // load_groups, store_groups
};

inline constexpr Capabilities kSet{
#ifdef __x86_64__
    .streams = true,
#endif
#if defined(__AVX2__)
    .looks_up = true,
    .look_up_wraps = true,
    .packs = true,
    .converts_halves = true,
#ifdef __AVX512DQ__
    .converts_int64 = true,
#endif
    .multiplies_and_adds = true,
    .loads_widened = true,
#elif defined(TYPEDCOPY_NEON)
    .looks_up = true,
    .looks_up_any_byte = true,
    .converts_halves = true,
    .converts_int64 = true,
    .multiplies_and_adds = true,
    .saturates_truncation = true,
    .loads_groups = true,
#endif
};

// Where casts are long sequences in software, a larger batch would only make the code larger.
inline constexpr bool kCastsAreShort = kSet.looks_up && kSet.converts_halves;

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

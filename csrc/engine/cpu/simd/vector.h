// One register, and the operations on it that compilers do not derive from plain operators.
//
// This folder is compiled once for each instruction set, with TYPEDCOPY_ISA naming the namespace.
// Only this file knows which set that is. Nothing in the folder may call an inline function from
// outside it that is not forced inline: the linker could hand its AVX copy to baseline callers.
#pragma once

#include <cstdint>
#include <utility>

#include "formats/format.h"

#ifdef __x86_64__
#pragma GCC diagnostic push
#ifndef __clang__
// GCC 12 warns about the "undefined" operands inside its own AVX-512 intrinsics.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

// X86(op) is the intrinsic of that name at the width of Register.
#if defined(__AVX512BW__)
#define TYPEDCOPY_VECTOR_BYTES 64
#define X86(op) _mm512_##op
#elif defined(__AVX2__)
#define TYPEDCOPY_VECTOR_BYTES 32
#define X86(op) _mm256_##op
#elif defined(__x86_64__)
#define TYPEDCOPY_VECTOR_BYTES 16
#define X86(op) _mm_##op
#else
#define TYPEDCOPY_VECTOR_BYTES 16
#endif

#define TYPEDCOPY_UNROLL _Pragma("GCC unroll 64")

namespace typedcopy::cpu::TYPEDCOPY_ISA {

inline constexpr int kVectorBytes = TYPEDCOPY_VECTOR_BYTES;
// x86 shuffles are cheap within a slot of 16 bytes, and dear across slots.
inline constexpr int kSlots = kVectorBytes / 16;
// Byte look-ups, half conversions, fused multiply-add and per-lane shifts, which plain x86-64
// lacks.
inline constexpr bool kHasAvx2 = kSlots > 1;

template <class T, int Bytes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = kVectorBytes>
using Vector = typename VectorOf<T, Bytes>::type;

using Register = Vector<long long>;
using Slot = Vector<long long, 16>;

template <class T, class V>
TYPEDCOPY_INLINE auto as(V v) {
  return (Vector<T, sizeof(V)>)v;
}

template <class T>
TYPEDCOPY_INLINE Register splat(T value) {
  return Register(value - Vector<T>{});
}

template <class V>
TYPEDCOPY_INLINE constexpr V min(V a, V b) {
  return a < b ? a : b;
}

template <class V = Register>
TYPEDCOPY_INLINE V load(const void* from) {
  V v;
  __builtin_memcpy(&v, from, sizeof v);
  return v;
}

template <class V>
TYPEDCOPY_INLINE void store(void* to, V v) {
  __builtin_memcpy(to, &v, sizeof v);
}

// `to` must be aligned.
TYPEDCOPY_INLINE void store_streaming(char* to, Register v) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), v);
#elif TYPEDCOPY_VECTOR_BYTES == 32
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), v);
#elif defined(X86)
  _mm_stream_si128(reinterpret_cast<__m128i*>(to), v);
#else
  store(to, v);
#endif
}

inline void drain_streaming_stores() {
#ifdef X86
  _mm_sfence();
#endif
}

// A register whose slots lie `stride` bytes apart in memory.
template <class V = Register>
TYPEDCOPY_INLINE V load_slots(const char* from, [[maybe_unused]] int64_t stride) {
  if constexpr (sizeof(V) == 16) return load<V>(from);
#if TYPEDCOPY_VECTOR_BYTES == 64
  if constexpr (sizeof(V) == 64) {
    V v = _mm512_castsi128_si512(load<Slot>(from));
    v = _mm512_inserti32x4(v, load<Slot>(from + stride), 1);
    v = _mm512_inserti32x4(v, load<Slot>(from + 2 * stride), 2);
    return _mm512_inserti32x4(v, load<Slot>(from + 3 * stride), 3);
  }
#endif
#if TYPEDCOPY_VECTOR_BYTES >= 32
  if constexpr (sizeof(V) == 32) {
    const V low = _mm256_castsi128_si256(load<Slot>(from));
    return _mm256_inserti128_si256(low, load<Slot>(from + stride), 1);
  }
#endif
}

TYPEDCOPY_INLINE void store_slots(char* to, [[maybe_unused]] int64_t stride, Register v) {
  store(to, __builtin_shufflevector(v, v, 0, 1));
#if TYPEDCOPY_VECTOR_BYTES == 64
  store(to + stride, _mm512_extracti32x4_epi32(v, 1));
  store(to + 2 * stride, _mm512_extracti32x4_epi32(v, 2));
  store(to + 3 * stride, _mm512_extracti32x4_epi32(v, 3));
#elif TYPEDCOPY_VECTOR_BYTES == 32
  store(to + stride, _mm256_extracti128_si256(v, 1));
#endif
}

// Lane i of the result is lane Pick::of(i, lanes) of a followed by b.
template <class T, class Pick, class V>
TYPEDCOPY_INLINE V shuffle(V a, V b) {
  constexpr int kLanes = sizeof(V) / sizeof(T);
  return [&]<int... I>(std::integer_sequence<int, I...>) __attribute__((always_inline)) {
    return V(__builtin_shufflevector(as<T>(a), as<T>(b), Pick::of(I, kLanes)...));
  }(std::make_integer_sequence<int, kLanes>{});
}

template <int PerSlot, int Half>
struct PickZip {
  static constexpr int of(int i, int lanes) {
    return i / PerSlot * PerSlot + Half * PerSlot / 2 + i % PerSlot / 2 + i % 2 * lanes;
  }
};

template <int PerSlot, int Parity>
struct PickUnzip {
  static constexpr int of(int i, int lanes) {
    const int lane = i % PerSlot * 2 + Parity;
    return i / PerSlot * PerSlot + lane % PerSlot + lane / PerSlot * lanes;
  }
};

// Reads the lanes as a matrix of `Rows` rows, column by column.
template <int Rows>
struct PickTransposed {
  static constexpr int of(int i, int lanes) { return i % Rows * (lanes / Rows) + i / Rows; }
};

// In each slot: the low (0) or high (1) halves of a and b, alternating.
template <int Width, int Half, class V>
TYPEDCOPY_INLINE V zip_slots(V a, V b) {
  return shuffle<Word<Width>, PickZip<16 / Width, Half>>(a, b);
}

// In each slot: the lanes of a, then of b, at half their width. Each must fit that, unsigned,
// though AVX2 saturates those that are too large.
template <int Width>
TYPEDCOPY_INLINE Register pack_slots(Register a, Register b) {
#ifdef X86
  if constexpr (Width == 2) return X86(packus_epi16)(a, b);
#endif
#ifdef __AVX2__
  if constexpr (Width == 4) return X86(packus_epi32)(a, b);
#endif
  return shuffle<Word<Width / 2>, PickUnzip<32 / Width, 0>>(a, b);
}

// In each slot: the even (0) or odd (1) lanes of a, then of b.
template <int Width, int Parity>
TYPEDCOPY_INLINE Register unzip_slots(Register a, Register b) {
  if constexpr (Width == 4) {
    return shuffle<float, PickUnzip<4, Parity>>(a, b);  // only floats have a two-source shuffle
  } else if constexpr (Width == 8 || !kHasAvx2) {
    return shuffle<Word<Width>, PickUnzip<16 / Width, Parity>>(a, b);
  } else {
    using Pair = Word<2 * Width>;
    constexpr Pair kLow = Word<Width>(-1);
    const auto x = as<Pair>(a), y = as<Pair>(b);
    return Parity ? pack_slots<2 * Width>(Register(x >> 8 * Width), Register(y >> 8 * Width))
                  : pack_slots<2 * Width>(Register(x & kLow), Register(y & kLow));
  }
}

// In each slot: a byte for each 16 bits of a, then of b, that is zero only where they are.
// On x86 it has their sign too.
TYPEDCOPY_INLINE Register squeeze_slots(Register a, Register b) {
#ifdef X86
  return X86(packs_epi16)(a, b);
#else
  return unzip_slots<1, 0>(a, b) | unzip_slots<1, 1>(a, b);
#endif
}

// Widening by `Ratio` within slots gives whole registers in order if `spread` comes first;
// narrowing does if `collect` comes last.
template <int Ratio>
TYPEDCOPY_INLINE Register spread(Register v) {
  return shuffle<Word<16 / Ratio>, PickTransposed<Ratio>>(v, v);
}

template <int Ratio>
TYPEDCOPY_INLINE Register collect(Register v) {
  return shuffle<Word<16 / Ratio>, PickTransposed<kSlots>>(v, v);
}

TYPEDCOPY_INLINE bool any_bit(Register v) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return _mm512_test_epi64_mask(v, v);
#elif TYPEDCOPY_VECTOR_BYTES == 32
  return !_mm256_testz_si256(v, v);
#else
  return v[0] | v[1];
#endif
}

TYPEDCOPY_INLINE bool any_equal(Vector<int32_t> v, int32_t value) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return _mm512_cmpeq_epi32_mask(Register(v), splat(value));
#elif defined(X86)
  return X86(movemask_epi8)(Register(v == value));
#else
  return any_bit(Register(v == value));
#endif
}

TYPEDCOPY_INLINE bool any_nan(Register a, Register b) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return _mm512_cmp_ps_mask(as<float>(a), as<float>(b), _CMP_UNORD_Q);
#elif TYPEDCOPY_VECTOR_BYTES == 32
  return _mm256_movemask_ps(_mm256_cmp_ps(as<float>(a), as<float>(b), _CMP_UNORD_Q));
#elif defined(X86)
  return _mm_movemask_ps(_mm_cmpunord_ps(as<float>(a), as<float>(b)));
#else
  return any_bit(Register((as<float>(a) != as<float>(a)) | (as<float>(b) != as<float>(b))));
#endif
}

// Shifts of unsigned lanes that give 0 for a count beyond the lane.
template <class V>
TYPEDCOPY_INLINE V shift_left(V v, V count) {
  constexpr int kBits = 8 * sizeof v[0];
#ifdef __AVX2__
  const Register x = Register(v), n = Register(count);
  return V(kBits == 32 ? X86(sllv_epi32)(x, n) : X86(sllv_epi64)(x, n));
#else
  return count < kBits ? v << (count % kBits) : V{};
#endif
}

template <class V>
TYPEDCOPY_INLINE V shift_right(V v, V count) {
  constexpr int kBits = 8 * sizeof v[0];
#ifdef __AVX2__
  const Register x = Register(v), n = Register(count);
  return V(kBits == 32 ? X86(srlv_epi32)(x, n) : X86(srlv_epi64)(x, n));
#else
  return count < kBits ? v >> (count % kBits) : V{};
#endif
}

// Half a register: what a conversion that doubles the width reads, or one that halves it writes.
using HalfRegister = Vector<long long, kVectorBytes / 2>;

template <int Half>
TYPEDCOPY_INLINE HalfRegister half_of(Register v) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return Half ? _mm512_extracti64x4_epi64(v, 1) : __builtin_shufflevector(v, v, 0, 1, 2, 3);
#elif TYPEDCOPY_VECTOR_BYTES == 32
  return Half ? _mm256_extracti128_si256(v, 1) : _mm256_castsi256_si128(v);
#else
  return HalfRegister{v[Half]};
#endif
}

TYPEDCOPY_INLINE Register join(HalfRegister low, HalfRegister high) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return _mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
#elif TYPEDCOPY_VECTOR_BYTES == 32
  return _mm256_set_m128i(high, low);
#else
  return Register{low[0], high[0]};
#endif
}

// One half of a register of floats or int32s, as doubles.
template <class T, int Half>
TYPEDCOPY_INLINE Register to_doubles(Register v) {
#ifdef X86
#ifdef __AVX2__
  const auto half = half_of<Half>(v);
#else
  const auto half = Half ? _mm_unpackhi_epi64(v, v) : v;
#endif
  if constexpr (std::is_same_v<T, float>) return Register(X86(cvtps_pd)(as<float>(half)));
  return Register(X86(cvtepi32_pd)(half));
#else
  return Register(__builtin_convertvector(as<T>(half_of<Half>(v)), Vector<double>));
#endif
}

TYPEDCOPY_INLINE Register doubles_to_floats(Register a, Register b) {
  using Floats = Vector<float, kVectorBytes / 2>;
  return join(HalfRegister(__builtin_convertvector(as<double>(a), Floats)),
              HalfRegister(__builtin_convertvector(as<double>(b), Floats)));
}

// Truncation to int32, with x86's answer for NaN and for values out of range.
inline constexpr int32_t kUnrepresentable = INT32_MIN;

TYPEDCOPY_INLINE Register truncate_floats(Register v) {
  const auto x = as<float>(v);
#ifdef X86
  return X86(cvttps_epi32)(x);
#else
  return Register(
      __builtin_convertvector((x > -0x1p31f) & (x < 0x1p31f) ? x : -0x1p31f, Vector<int32_t>));
#endif
}

TYPEDCOPY_INLINE Register truncate_doubles(Register a, Register b) {
#ifdef __AVX2__
  return join(X86(cvttpd_epi32)(as<double>(a)), X86(cvttpd_epi32)(as<double>(b)));
#elif defined(X86)
  return _mm_unpacklo_epi64(_mm_cvttpd_epi32(as<double>(a)), _mm_cvttpd_epi32(as<double>(b)));
#else
  const auto truncate = [](Vector<double> x) {
    x = (x > -0x1p31) & (x < 0x1p31) ? x : -0x1p31;
    return HalfRegister(__builtin_convertvector(x, Vector<int32_t, kVectorBytes / 2>));
  };
  return join(truncate(as<double>(a)), truncate(as<double>(b)));
#endif
}

// The last of these is the high byte of a half.
template <class F>
concept LoadsWidened =
    kHasAvx2 && ((IsInteger<F> && F::bytes < 4) || std::is_same_v<F, format::BFloat16> ||
                 std::is_same_v<F, format::Half> || std::is_same_v<F, format::Float<5, 2, 15>>);

// The rest exists only where kHasAvx2.
#ifdef __AVX2__
template <int Half>
TYPEDCOPY_INLINE Register halves_to_floats(Register v) {
  return Register(X86(cvtph_ps)(half_of<Half>(v)));
}

// Loads into 32-bit lanes: as int32 or float32, and exactly.
template <LoadsWidened F>
TYPEDCOPY_INLINE Register load_widened(const char* from) {
  if constexpr (F::bytes == 2) {
    const auto v = load<HalfRegister>(from);
    if constexpr (std::is_same_v<F, format::Half>) return Register(X86(cvtph_ps)(v));
    if constexpr (IsFloat<F>) return Register(as<uint32_t>(X86(cvtepu16_epi32)(v)) << 16);
    return IsSigned<F> ? X86(cvtepi16_epi32)(v) : X86(cvtepu16_epi32)(v);
  } else {
#if TYPEDCOPY_VECTOR_BYTES == 64
    const Slot v = load<Slot>(from);
    const HalfRegister high_bytes = _mm256_slli_epi16(_mm256_cvtepu8_epi16(v), 8);
#else
    const Slot v = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
    const HalfRegister high_bytes = _mm_unpacklo_epi8(Slot{}, v);
#endif
    if constexpr (IsFloat<F>) return Register(X86(cvtph_ps)(high_bytes));
    return IsSigned<F> ? X86(cvtepi8_epi32)(v) : X86(cvtepu8_epi32)(v);
  }
}

TYPEDCOPY_INLINE Register floats_to_halves(Register a, Register b) {
  constexpr int kNearest = _MM_FROUND_TO_NEAREST_INT;
  return join(X86(cvtps_ph)(as<float>(a), kNearest), X86(cvtps_ph)(as<float>(b), kNearest));
}

TYPEDCOPY_INLINE Register look_up(Register table, Register index) {
  return X86(shuffle_epi8)(table, index);
}

// On unsigned bytes.
TYPEDCOPY_INLINE Register add_saturating(Register a, Register b) { return X86(adds_epu8)(a, b); }

// On signed bytes.
TYPEDCOPY_INLINE Register subtract_saturating(Register a, Register b) {
  return X86(subs_epi8)(a, b);
}

// Negates the bytes of v where those of `sign` are negative. Where they are 0, v must be too.
TYPEDCOPY_INLINE Register apply_sign(Register v, Register sign) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return Register(as<int8_t>(sign) < 0 ? -as<uint8_t>(v) : as<uint8_t>(v));
#else
  return _mm256_sign_epi8(v, sign);
#endif
}

// a * b + c on floats, rounded once.
TYPEDCOPY_INLINE Register multiply_add(Register a, Register b, Register c) {
  return Register(X86(fmadd_ps)(as<float>(a), as<float>(b), as<float>(c)));
}

// For each 32 bits: its two signed halves, times those of `weights`, summed.
TYPEDCOPY_INLINE Register weigh_halves(Register v, Register weights) {
  return X86(madd_epi16)(v, weights);
}
#else
template <int Half>
Register halves_to_floats(Register v);
template <class F>
Register load_widened(const char* from);
Register floats_to_halves(Register a, Register b);
Register look_up(Register table, Register index);
Register add_saturating(Register a, Register b);
Register subtract_saturating(Register a, Register b);
Register apply_sign(Register v, Register sign);
Register multiply_add(Register a, Register b, Register c);
Register weigh_halves(Register v, Register weights);
#endif

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

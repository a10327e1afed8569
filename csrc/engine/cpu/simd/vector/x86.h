// The operations of portable.h for SSE2, AVX2 and AVX-512.
#pragma once

#pragma GCC diagnostic push
#ifndef __clang__
// GCC 12 warns about the "undefined" operands inside its own AVX-512 intrinsics.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "engine/cpu/simd/vector/portable.h"

// X86(op) is the intrinsic of that name at the width of Register.
#if TYPEDCOPY_VECTOR_BYTES == 64
#define X86(op) _mm512_##op
#elif TYPEDCOPY_VECTOR_BYTES == 32
#define X86(op) _mm256_##op
#else
#define X86(op) _mm_##op
#endif

namespace typedcopy::cpu::TYPEDCOPY_ISA {

using portable::extend_slots, portable::load_groups, portable::store_groups, portable::look_up_any,
    portable::truncate_saturating;

// Memory

TYPEDCOPY_INLINE void store_streaming(char* to, Register v) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), v);
#elif TYPEDCOPY_VECTOR_BYTES == 32
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), v);
#else
  _mm_stream_si128(reinterpret_cast<__m128i*>(to), v);
#endif
}

inline void drain_streaming_stores() { _mm_sfence(); }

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

template <int Count>
TYPEDCOPY_INLINE Register gather_slots(const char* from, const int64_t (&offsets)[Count]) {
  const auto slot = [&](int i) { return load<Slot>(from + offsets[i]); };
#if TYPEDCOPY_VECTOR_BYTES == 64
  Register v = _mm512_broadcast_i32x4(slot(0));
  if constexpr (Count == 2) v = _mm512_mask_broadcast_i32x4(v, 0xff00, slot(1));
  if constexpr (Count == 4) {
    v = _mm512_inserti32x4(_mm512_inserti32x4(v, slot(1), 1), slot(2), 2);
    v = _mm512_inserti32x4(v, slot(3), 3);
  }
  return v;
#elif TYPEDCOPY_VECTOR_BYTES == 32
  if constexpr (Count == 1) return _mm256_broadcastsi128_si256(slot(0));
  return _mm256_inserti128_si256(_mm256_castsi128_si256(slot(0)), slot(Count - 1), 1);
#else
  return slot(0);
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

// Changes of width

template <int Width>
TYPEDCOPY_INLINE Register pack_slots(Register a, Register b) {
  if constexpr (Width == 2) return X86(packus_epi16)(a, b);
#ifdef __AVX2__
  if constexpr (Width == 4) return X86(packus_epi32)(a, b);
#endif
  return portable::pack_slots<Width>(a, b);
}

template <int Width, int Parity>
TYPEDCOPY_INLINE Register unzip_slots(Register a, Register b) {
  if constexpr (Width == 4) {
    return shuffle<float, PickUnzip<4, Parity>>(a, b);  // only floats have a two-source shuffle
  } else if constexpr (Width == 8 || !kSet.packs) {
    return portable::unzip_slots<Width, Parity>(a, b);
  } else {
    using Pair = Word<2 * Width>;
    constexpr Pair kLow = Word<Width>(-1);
    const auto x = as<Pair>(a), y = as<Pair>(b);
    return Parity ? pack_slots<2 * Width>(Register(x >> 8 * Width), Register(y >> 8 * Width))
                  : pack_slots<2 * Width>(Register(x & kLow), Register(y & kLow));
  }
}

TYPEDCOPY_INLINE Register pack_slots_saturating(Register a, Register b) {
  return X86(packus_epi16)(a, b);
}

// Signed saturation keeps both zero and the sign.
TYPEDCOPY_INLINE Register squeeze_slots(Register a, Register b) { return X86(packs_epi16)(a, b); }

TYPEDCOPY_INLINE Register sign_slots(Register a, Register b) { return X86(packs_epi16)(a, b); }

// Tests

TYPEDCOPY_INLINE bool any_bit(Register v) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return _mm512_test_epi64_mask(v, v);
#elif TYPEDCOPY_VECTOR_BYTES == 32
  return !_mm256_testz_si256(v, v);
#else
  return portable::any_bit(v);
#endif
}

TYPEDCOPY_INLINE bool any_high_bit(Register v) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return _mm512_movepi8_mask(v);
#else
  return X86(movemask_epi8)(v);
#endif
}

TYPEDCOPY_INLINE bool any_equal(Vector<int32_t> v, int32_t value) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return _mm512_cmpeq_epi32_mask(Register(v), splat(value));
#else
  return any_high_bit(Register(v == value));
#endif
}

template <int Count>
TYPEDCOPY_INLINE bool any_nan(const Register (&v)[Count]) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  __mmask16 ordered = 0xffff;
  TYPEDCOPY_UNROLL for (int i = 0; i < Count; i += 2) ordered =
      _mm512_mask_cmp_ps_mask(ordered, Floats(v[i]), Floats(v[i + 1]), _CMP_ORD_Q);
  return ordered != 0xffff;
#else
  Register found{};
  TYPEDCOPY_UNROLL for (int i = 0; i < Count; i += 2) {
#if TYPEDCOPY_VECTOR_BYTES == 32
    found |= Register(_mm256_cmp_ps(Floats(v[i]), Floats(v[i + 1]), _CMP_UNORD_Q));
#else
    found |= Register(_mm_cmpunord_ps(Floats(v[i]), Floats(v[i + 1])));
#endif
  }
  return any_high_bit(found);
#endif
}

// Integers

TYPEDCOPY_INLINE Bytes add_saturating(Bytes a, Bytes b) {
  return Bytes(X86(adds_epu8)(Register(a), Register(b)));
}

template <class V>
TYPEDCOPY_INLINE V subtract_saturating(V a, V b) {
  const Register x = Register(a), y = Register(b);
  if constexpr (kIsSigned<V>) return V(X86(subs_epi8)(x, y));
  return V(sizeof a[0] == 1 ? X86(subs_epu8)(x, y) : X86(subs_epu16)(x, y));
}

#if TYPEDCOPY_VECTOR_BYTES == 64
template <int By, class V>
TYPEDCOPY_INLINE Bytes add_if_greater(Bytes v, V a, V b) {
  const Register x = Register(a), y = Register(b), old = Register(v), by = splat<int8_t>(By);
  if constexpr (sizeof a[0] == 1) {
    return Bytes(_mm512_mask_add_epi8(old, _mm512_cmpgt_epi8_mask(x, y), old, by));
  } else {
    return Bytes(_mm512_mask_add_epi16(old, _mm512_cmpgt_epi16_mask(x, y), old, by));
  }
}
#else
using portable::add_if_greater;
#endif

#if TYPEDCOPY_VECTOR_BYTES == 32
TYPEDCOPY_INLINE Bytes apply_sign(Bytes v, Bytes sign) {
  return Bytes(_mm256_sign_epi8(Register(v), Register(sign)));
}
#else
using portable::apply_sign;
#endif

// Floats

template <int Half>
TYPEDCOPY_INLINE auto half_of(Register v) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return HalfRegister(Half ? _mm512_extracti64x4_epi64(v, 1)
                           : __builtin_shufflevector(v, v, 0, 1, 2, 3));
#elif TYPEDCOPY_VECTOR_BYTES == 32
  return HalfRegister(Half ? _mm256_extracti128_si256(v, 1) : _mm256_castsi256_si128(v));
#else
  return Register(Half ? _mm_unpackhi_epi64(v, v) : v);  // SSE2 converts a register's low half
#endif
}

template <class V>
TYPEDCOPY_INLINE Register join(V low, V high) {
#if TYPEDCOPY_VECTOR_BYTES == 64
  return _mm512_inserti64x4(_mm512_castsi256_si512(HalfRegister(low)), HalfRegister(high), 1);
#elif TYPEDCOPY_VECTOR_BYTES == 32
  return _mm256_set_m128i(HalfRegister(high), HalfRegister(low));
#else
  return _mm_unpacklo_epi64(Register(low), Register(high));
#endif
}

template <class T, int Half>
TYPEDCOPY_INLINE Register to_doubles(Register v) {
  const auto half = half_of<Half>(v);
  if constexpr (std::is_same_v<T, float>) return Register(X86(cvtps_pd)(as<float>(half)));
  return Register(X86(cvtepi32_pd)(half));
}

TYPEDCOPY_INLINE Register doubles_to_floats(Register a, Register b) {
  return join(X86(cvtpd_ps)(as<double>(a)), X86(cvtpd_ps)(as<double>(b)));
}

TYPEDCOPY_INLINE Register truncate_floats(Register v) { return X86(cvttps_epi32)(Floats(v)); }

TYPEDCOPY_INLINE Register truncate_doubles(Register a, Register b) {
  return join(X86(cvttpd_epi32)(as<double>(a)), X86(cvttpd_epi32)(as<double>(b)));
}

// What SSE2 lacks

#ifndef __AVX2__
using portable::unzip_both, portable::load_widened, portable::sum_halves_in_slots,
    portable::shift_left, portable::shift_right, portable::look_up, portable::halves_to_floats,
    portable::floats_to_halves, portable::multiply_add;
#else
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

// In each slot: the even lanes, then the odd ones.
template <int PerSlot>
struct PickSorted {
  static constexpr int of(int i, int) {
    return i / PerSlot * PerSlot + PickTransposed<PerSlot / 2>::of(i % PerSlot, PerSlot);
  }
};

template <int Width>
TYPEDCOPY_INLINE void unzip_both(Register a, Register b, Register& even, Register& odd) {
  a = shuffle<Word<Width>, PickSorted<16 / Width>>(a, a);
  b = shuffle<Word<Width>, PickSorted<16 / Width>>(b, b);
  even = zip_slots<8, 0>(a, b);
  odd = zip_slots<8, 1>(a, b);
}

template <int Shift>
TYPEDCOPY_INLINE Register sum_halves_in_slots(Register a, Register b) {
  const Register weights = splat<uint32_t>(0x10000 | 1 << Shift);
  const Register sums = pack_slots<4>(X86(madd_epi16)(a, weights), X86(madd_epi16)(b, weights));
  return Register(Shorts(sums) >> Shift);
}

template <class V>
TYPEDCOPY_INLINE V shift_left(V v, V count) {
  const Register x = Register(v), n = Register(count);
  return V(sizeof v[0] == 4 ? X86(sllv_epi32)(x, n) : X86(sllv_epi64)(x, n));
}

template <class V>
TYPEDCOPY_INLINE V shift_right(V v, V count) {
  const Register x = Register(v), n = Register(count);
  return V(sizeof v[0] == 4 ? X86(srlv_epi32)(x, n) : X86(srlv_epi64)(x, n));
}

TYPEDCOPY_INLINE Bytes look_up(Bytes table, Bytes index) {
  return Bytes(X86(shuffle_epi8)(Register(table), Register(index)));
}

template <int Half>
TYPEDCOPY_INLINE Register halves_to_floats(Register v) {
  return Register(X86(cvtph_ps)(half_of<Half>(v)));
}

TYPEDCOPY_INLINE Register floats_to_halves(Register a, Register b) {
  constexpr int kNearest = _MM_FROUND_TO_NEAREST_INT;
  return join(X86(cvtps_ph)(Floats(a), kNearest), X86(cvtps_ph)(Floats(b), kNearest));
}

TYPEDCOPY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return X86(fmadd_ps)(a, b, c);
}
#endif

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

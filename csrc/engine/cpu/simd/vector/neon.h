// The operations of portable.h for the Advanced SIMD of Armv8.0, which every aarch64 has.
#pragma once

#include <arm_neon.h>

#include "engine/cpu/simd/vector/portable.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

// Arm's cores notice a run of whole lines being written, and stream it without being told.
using portable::store_streaming, portable::drain_streaming_stores;
// Compilers find the instruction for each of these.
using portable::load_slots, portable::store_slots, portable::unzip_slots, portable::pack_slots,
    portable::sign_slots, portable::sum_halves_in_slots, portable::apply_sign, portable::unzip_both,
    portable::add_if_greater, portable::gather_slots;
using portable::load_widened, portable::shift_left, portable::shift_right;

// Memory

template <int Width, int Size>
struct Structure;

#define TYPEDCOPY_STRUCTURE(bits, lanes, size)                    \
  template <>                                                     \
  struct Structure<bits / 8, size> {                              \
    using Lanes = uint##bits##x##lanes##_t;                       \
    using Planes = uint##bits##x##lanes##x##size##_t;             \
    TYPEDCOPY_INLINE static Planes load(const char* from) {       \
      return vld##size##q_u##bits((const uint##bits##_t*)from);   \
    }                                                             \
    TYPEDCOPY_INLINE static void store(char* to, Planes planes) { \
      vst##size##q_u##bits((uint##bits##_t*)to, planes);          \
    }                                                             \
  };
#define TYPEDCOPY_STRUCTURES(bits, lanes) \
  TYPEDCOPY_STRUCTURE(bits, lanes, 2)     \
  TYPEDCOPY_STRUCTURE(bits, lanes, 3)     \
  TYPEDCOPY_STRUCTURE(bits, lanes, 4)
TYPEDCOPY_STRUCTURES(8, 16)
TYPEDCOPY_STRUCTURES(16, 8)
TYPEDCOPY_STRUCTURES(32, 4)
TYPEDCOPY_STRUCTURES(64, 2)

template <int Width, int Size>
TYPEDCOPY_INLINE void load_groups(Register (&planes)[Size], const char* from) {
  const auto loaded = Structure<Width, Size>::load(from);
  TYPEDCOPY_UNROLL for (int k = 0; k < Size; ++k) planes[k] = Register(loaded.val[k]);
}

template <int Width, int Size>
TYPEDCOPY_INLINE void store_groups(char* to, const Register (&planes)[Size]) {
  using S = Structure<Width, Size>;
  [&]<int... K>(std::integer_sequence<int, K...>) __attribute__((always_inline)) {
    S::store(to, {{typename S::Lanes(planes[K])...}});
  }(std::make_integer_sequence<int, Size>{});
}

// Changes of width

TYPEDCOPY_INLINE Register pack_slots_saturating(Register a, Register b) {
  return Register(vqmovun_high_s16(vqmovun_s16(int16x8_t(a)), int16x8_t(b)));
}

TYPEDCOPY_INLINE Register squeeze_slots(Register a, Register b) {
  return Register(vpmaxq_u8(uint8x16_t(a), uint8x16_t(b)));
}

template <int Width, bool Signed, int Half>
TYPEDCOPY_INLINE Register extend_slots(Register v) {
  if constexpr (Signed && Width == 1) {
    return Register(Half ? vmovl_high_s8(int8x16_t(v)) : vmovl_s8(vget_low_s8(int8x16_t(v))));
  } else if constexpr (Signed && Width == 2) {
    return Register(Half ? vmovl_high_s16(int16x8_t(v)) : vmovl_s16(vget_low_s16(int16x8_t(v))));
  } else if constexpr (Signed && Width == 4) {
    return Register(Half ? vmovl_high_s32(int32x4_t(v)) : vmovl_s32(vget_low_s32(int32x4_t(v))));
  } else {
    return portable::extend_slots<Width, Signed, Half>(v);
  }
}

// Tests

// One pairwise step fits the answer into a general register, and is quicker than a reduction.
TYPEDCOPY_INLINE bool any_bit(Register v) {
  return Register(vpmaxq_u32(uint32x4_t(v), uint32x4_t(v)))[0];
}

TYPEDCOPY_INLINE bool any_high_bit(Register v) {
  return squeeze_slots(v, v)[0] & 0x8080808080808080;
}

TYPEDCOPY_INLINE bool any_equal(Vector<int32_t> v, int32_t value) {
  return any_bit(Register(v == value));
}

// Arm's maximum is NaN if either operand is.
template <int Count>
TYPEDCOPY_INLINE bool any_nan(const Register (&v)[Count]) {
  float32x4_t most = float32x4_t(v[0]);
  TYPEDCOPY_UNROLL for (int i = 1; i < Count; ++i) most = vmaxq_f32(most, float32x4_t(v[i]));
  return __builtin_isnan(vmaxvq_f32(most));
}

// Integers

TYPEDCOPY_INLINE Bytes add_saturating(Bytes a, Bytes b) {
  return Bytes(vqaddq_u8(uint8x16_t(a), uint8x16_t(b)));
}

template <class V>
TYPEDCOPY_INLINE V subtract_saturating(V a, V b) {
  if constexpr (kIsSigned<V>) return V(vqsubq_s8(int8x16_t(a), int8x16_t(b)));
  return sizeof a[0] == 1 ? V(vqsubq_u8(uint8x16_t(a), uint8x16_t(b)))
                          : V(vqsubq_u16(uint16x8_t(a), uint16x8_t(b)));
}

// Tables

TYPEDCOPY_INLINE Bytes look_up(Bytes table, Bytes index) {
  return Bytes(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(index)));
}

// One instruction looks up 64 entries, and leaves alone the lanes whose index is beyond them.
TYPEDCOPY_INLINE Bytes look_up_any(const uint8_t* table, Bytes index) {
  uint8x16_t found = vqtbl4q_u8(vld1q_u8_x4(table), uint8x16_t(index));
  TYPEDCOPY_UNROLL for (int first = 64; first < 256; first += 64) {
    found = vqtbx4q_u8(found, vld1q_u8_x4(table + first), uint8x16_t(index ^ uint8_t(first)));
  }
  return Bytes(found);
}

// Floats

template <class T, int Half>
TYPEDCOPY_INLINE Register to_doubles(Register v) {
  if constexpr (std::is_same_v<T, float>) {
    const float32x4_t x = float32x4_t(v);
    return Register(Half ? vcvt_high_f64_f32(x) : vcvt_f64_f32(vget_low_f32(x)));
  } else {
    return Register(vcvtq_f64_s64(int64x2_t(extend_slots<4, true, Half>(v))));
  }
}

template <int Half>
TYPEDCOPY_INLINE Register halves_to_floats(Register v) {
  const float16x8_t x = float16x8_t(v);
  return Register(Half ? vcvt_high_f32_f16(x) : vcvt_f32_f16(vget_low_f16(x)));
}

TYPEDCOPY_INLINE Register doubles_to_floats(Register a, Register b) {
  return Register(vcvt_high_f32_f64(vcvt_f32_f64(float64x2_t(a)), float64x2_t(b)));
}

TYPEDCOPY_INLINE Register floats_to_halves(Register a, Register b) {
  return Register(vcvt_high_f16_f32(vcvt_f16_f32(float32x4_t(a)), float32x4_t(b)));
}

template <IsFloat F>
TYPEDCOPY_INLINE Register truncate_saturating(Register v) {
  return F::bits == 32 ? Register(vcvtq_s32_f32(float32x4_t(v)))
                       : Register(vcvtq_s64_f64(float64x2_t(v)));
}

TYPEDCOPY_INLINE Register truncate_floats(Register v) {
  const uint32x4_t fits = vcaltq_f32(float32x4_t(v), vdupq_n_f32(0x1p31f));
  return Register(vbslq_s32(fits, vcvtq_s32_f32(float32x4_t(v)), vdupq_n_s32(kUnrepresentable)));
}

TYPEDCOPY_INLINE Register truncate_doubles(Register a, Register b) {
  using format::Float64;
  const auto fits = [](Register v) {
    return Register(vcaltq_f64(float64x2_t(v), vdupq_n_f64(0x1p31)));
  };
  const Register whole =
      unzip_slots<4, 0>(truncate_saturating<Float64>(a), truncate_saturating<Float64>(b));
  return Register(vbslq_s32(uint32x4_t(unzip_slots<4, 0>(fits(a), fits(b))), int32x4_t(whole),
                            vdupq_n_s32(kUnrepresentable)));
}

TYPEDCOPY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

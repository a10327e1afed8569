// The conversions that a GPU has instructions for: see device::Hardware. NVIDIA's headers define
// them for the host as well, where tools/check_cuda_build compares them with cast_one.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "device/kernels.h"

namespace typedcopy::device {

// NVIDIA's types have constructors, so only their raw forms can be cast bit for bit.
template <>
struct Hardware<format::Half> {
  static constexpr bool saturates = false;

  TYPEDCOPY_INLINE static uint64_t widen(uint32_t x) {
    return bits_as<uint64_t>(__half22float2(bits_as<__half2_raw>(x)));
  }

  TYPEDCOPY_INLINE static uint32_t narrow(uint64_t x) {
    const __half2_raw y = __float22half2_rn(bits_as<float2>(x));
    return bits_as<uint32_t>(y);
  }
};

// bfloat16 has no `widen`, since widening it is only a shift.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
template <>
struct Hardware<format::BFloat16> {
  static constexpr bool saturates = false;

  TYPEDCOPY_INLINE static uint32_t narrow(uint64_t x) {
    const __nv_bfloat162_raw y = __float22bfloat162_rn(bits_as<float2>(x));
    return bits_as<uint32_t>(y);
  }
};
#endif

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 890
template <__nv_fp8_interpretation_t Kind>
struct Float8Hardware {
  static constexpr bool saturates = true;

  TYPEDCOPY_INLINE static uint64_t widen(uint16_t x) {
    const __half2_raw y = __nv_cvt_fp8x2_to_halfraw2(x, Kind);
    return bits_as<uint64_t>(__half22float2(y));
  }

  TYPEDCOPY_INLINE static uint16_t narrow(uint64_t x) {
    return __nv_cvt_float2_to_fp8x2(bits_as<float2>(x), __NV_SATFINITE, Kind);
  }
};

template <format::Overflow O>
using E4M3 = format::Float<4, 3, 7, format::Nan::AllOnes, O>;
template <format::Overflow O>
using E5M2 = format::Float<5, 2, 15, format::Nan::Ieee, O>;

template <format::Overflow O>
struct Hardware<E4M3<O>> : Float8Hardware<__NV_E4M3> {};
template <format::Overflow O>
struct Hardware<E5M2<O>> : Float8Hardware<__NV_E5M2> {};
#endif

}  // namespace typedcopy::device

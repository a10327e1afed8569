// What a library of block formats gives the binding. There is one library for each instruction set
// and each device backend, all from the same generated source. None knows torch.
#pragma once

#include "engine/core/access.h"
#include "scalar/block_search.h"

namespace typedcopy {
namespace device {
struct Queue;
}

namespace blocks {

struct Restoring {
  float factor, zero_point;
};

// A run is one or more blocks that follow one another in each operand, with at most kMaxRun
// elements. Elements are aligned. On a device, each operand is also aligned to the largest power of
// two that divides its bytes per block, up to the size of a packet.
struct Run {
  char *values, *codes, *scales, *zero_points;
  int64_t blocks, length;
  ValueType scale_type;  // used if the scale is format::LikeSource
  const char* global_scale = nullptr;
  bool global_scale_divides = false;
  ScaleRule rule = {};
  // If these are set, encoding chooses no scales. It copies them out, but writes NaN for a block
  // that its scale cannot encode: see given_scaling.
  const char *given_scales = nullptr, *given_zero_points = nullptr;
  bool is_random = false;
  uint64_t seed = 0;
  uint64_t position = 0;  // of the first element, in row-major order
  bool streams = false;   // on the CPU, decoded values are written past the cache

  TYPEDCOPY_INLINE int64_t elements() const { return blocks * length; }

  template <class B>
  TYPEDCOPY_INLINE GlobalScale global() const {
    if constexpr (!B::traits.has_global_scale) return {};
    return {device::read<float>(global_scale), global_scale_divides};
  }

  // The remaining functions serve kernels that take a block at a time.

  template <class From>
  TYPEDCOPY_INLINE float value_at(int64_t index) const {
    return widened<From>(uint32_t{device::read<Storage<From>>(values + index * From::bytes)});
  }

  // Of the threads that share a block, only one `writes` its scale and zero point. A kernel that
  // can search gives the scalar format of the values.
  template <class B, class From = void>
  TYPEDCOPY_INLINE Scaling scale(int64_t block, Extremes<uint32_t> extremes,
                                 bool writes = true) const {
    return visit_scale<B>(scale_type, [&]<class S>(S) {
      const float global_scale = global<B>().value;
      Scaling scaling = given_scales ? given_scaling<B, S>(given<B, S>(block), extremes.amax(),
                                                           rule.limit, global_scale)
                                     : chosen_scaling<B, S>(extremes, rule, global_scale);
      if constexpr (CanSearch<B> && !std::is_void_v<From>) {
        if (rule.searches &&
            !lanes::above(extremes.amax(), greatest_ordinary_amax<B, S>(rule, global_scale))) {
          const auto own = [&](int64_t i) { return value_at<From>(block * length + i); };
          scaling.scale = searched_scale<B>(scaling.scale, global_scale, length, own);
          scaling.by = by_of<B, S>(scaling.scale, global_scale);
        }
      }
      if (writes) device::write(scales + block * S::bytes, Storage<S>(scaling.scale));
      if (writes && B::traits.has_zero_points)
        device::write(zero_points + block, int8_t(int(scaling.zero_point)));
      return scaling;
    });
  }

  template <class B, class S>
  TYPEDCOPY_INLINE Choice<uint32_t> given(int64_t block) const {
    return {device::read<Storage<S>>(given_scales + block * S::bytes),
            float(B::traits.has_zero_points ? device::read<int8_t>(given_zero_points + block) : 0)};
  }

  // Loads the factors and zero points of several blocks at once, so that a device can start all the
  // loads before it waits for one.
  template <class B, int Count>
  TYPEDCOPY_INLINE void restore(const uint32_t (&which)[Count], Restoring (&found)[Count]) const {
    const GlobalScale own_global = global<B>();
    for (int i = 0; i < Count; ++i)
      found[i].zero_point =
          B::traits.has_zero_points ? device::read<int8_t>(zero_points + which[i]) : 0;
    visit_scale<B>(scale_type, [&]<class S>(S) {
      uint32_t stored[Count];
      for (int i = 0; i < Count; ++i)
        stored[i] = device::read<Storage<S>>(scales + size_t{which[i]} * S::bytes);
      for (int i = 0; i < Count; ++i) found[i].factor = factor_of<B, S>(stored[i], own_global);
    });
  }
};

inline constexpr int64_t kMaxRun = 1 << 30;

// The fast kernels take blocks that are made of pieces of this many elements.
inline constexpr int kPiece = 16;

template <class B>
concept MayHavePieces = B::traits.length % kPiece == 0;
template <class B>
concept MayHaveOddBlocks = B::traits.length == 0 || !MayHavePieces<B>;

// The queue is null on the CPU.
using Kernel = void (*)(const Run&, const device::Queue*);

struct Kernels {
  Kernel by_type[kValueTypes];  // by ValueType; for whole pieces. A device's neither search nor
                                // round at random
  Kernel general;               // for any run of float32 values
};

struct Codec {
  const char* name;
  const char* code_dtype;
  const char* scale_dtype;  // null if scales have the source's dtype
  BlockTraits traits;
  int default_length;  // of a block
  bool has_power_scale, can_search;
  GlobalRule global_rule;
  Kernels encode, decode;
};

template <class B>
constexpr Codec codec_of(const char* name, const char* code_dtype, const char* scale_dtype,
                         int default_length, Kernels encode, Kernels decode) {
  return {name,         code_dtype,       scale_dtype, B::traits, default_length, HasPowerScale<B>,
          CanSearch<B>, global_rule<B>(), encode,      decode};
}

// The name of the function that returns the codecs, in the order of their declarations.
inline constexpr char kEntryPoint[] = "typedcopy_codecs";

}  // namespace blocks
}  // namespace typedcopy

// How a kernel that computes in T reads and writes an operand, whose type it learns at run time.
#pragma once

#include "engine/device/core/stored_type.h"
#include "engine/device/map/map_plan.h"
#include "scalar/noise.h"
#include "scalar/number.h"

namespace typedcopy::device {

// The types that are cast to and from T by inlined code, a packet at a time. Any other type takes a
// call of read_any or write_any for each element.
template <class F, class T>
concept IsInlined =
    (std::is_same_v<T, float> && IsCommon<F>) ||
    (!std::is_same_v<T, float> && F::kind != Kind::Opaque && std::is_same_v<Computed<F>, T>);

// The types that read_any and write_any handle. A kernel for packets is given only inlined ones.
template <class F, class T, int Count>
concept IsServed = IsInlined<F, T> || (Count == 1 && F::kind != Kind::Opaque);

template <class T, int Count>
TYPEDCOPY_DEVICE_CALL Storage<FormatOf<T>> read_any(const char* from, AnyStoredType stored) {
  Storage<FormatOf<T>> y{};
  visit_format(stored.id, [&]<class F>(F) {
    if constexpr (IsServed<F, T, Count>) {
      y = cast_one<FormatOf<T>, F>(stored.with_signs<F>(read<Storage<F>>(from)), {});
    }
    return true;
  });
  return y;
}

template <class T, int Count>
TYPEDCOPY_DEVICE_CALL void write_any(char* to, AnyStoredType stored, Storage<FormatOf<T>> x,
                                     TorchCastRules cast_rules) {
  visit_format(stored.id, [&]<class F>(F) {
    if constexpr (IsServed<F, T, Count>) {
      write(to, stored.with_signs<F>(cast_one<F, FormatOf<T>>(x, cast_rules)));
    }
    return true;
  });
}

// `start`, `finish` and `store` each move `Parts` packets of `Count` elements, one at each offset.
struct AnyOperand {
  Packet<Raw<4>, 4> constant;  // in words, or a device would put it together from bytes
  char* data;
  uint32_t step;  // between the elements of a packet
  AnyStoredType stored;
  int bytes;  // of one access; 0 for none
  bool is_noise;
  bool is_ready;  // a packet has one value, which needs no cast

  AnyOperand() = default;
  AnyOperand(const Map& map, int k, int packet)
      : constant(bits_as<decltype(constant)>(map.operands[k].constant)),
        data(map.operands[k].data),
        step(map.dims[0].strides[k]),
        stored(map.operands[k].stored),
        bytes(map.operands[k].stored.width() * (step ? packet : 1)),
        is_noise(map.operands[k].source == Source::Noise) {
    const Operand& operand = map.operands[k];
    const bool is_loaded = operand.source == Source::Memory;
    if (!is_loaded || !is_aligned(map, k, packet)) {
      bytes = 0;
      stored.plain_id = -1;
    }
    is_ready = !is_loaded || (bytes == operand.stored.width() &&
                              Cast{{operand.seen}, operand.stored}.keeps_bits());
  }

  template <class T>
  static bool can_pack(const Operand& operand) {
    return operand.source != Source::Memory ||
           visit_format(AnyStoredType(operand.stored).plain_id,
                        []<class F>(F) { return IsInlined<F, T>; });
  }

  // The registers that pending loads will fill. A load that needs fewer fills the first ones.
  template <class T, int Count, int Parts>
  struct Loads {
    static constexpr int kWords = std::clamp<int>(Count * sizeof(T) / 4, 1, kPacketBytes / 4);
    Packet<Raw<4>, kWords> at[Parts];

    template <int Bytes>
    TYPEDCOPY_INLINE void start(const char* const (&from)[Parts]) {
      if constexpr (Bytes <= 4 * kWords) {
        using Unit = Packet<Raw<std::min(Bytes, 4)>, (Bytes + 3) / 4>;
        TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Parts; ++i) {
          const Unit unit = read<Unit>(from[i]);
          TYPEDCOPY_DEVICE_UNROLL for (int k = 0; k < (Bytes + 3) / 4; ++k) at[i].at[k] =
              unit.at[k];
        }
      }
    }

    // The index wraps: a float32 that repeats along a packet may have fewer than `Count` words.
    template <class F>
    TYPEDCOPY_INLINE Packet<F, Count * Parts> as() const {
      constexpr int kBytes = std::min(F::bytes, 4);
      constexpr int kUnits = Count * F::bytes / kBytes;
      Packet<Raw<kBytes>, kUnits * Parts> x;
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kUnits * Parts; ++i) {
        const int byte = i % kUnits * kBytes;
        x.at[i] = at[i / kUnits].at[byte / 4 % kWords] >> byte % 4 * 8;
      }
      return bits_as<Packet<F, Count * Parts>>(x);
    }
  };

  // `start` is separate from `finish`, so that a thread can start all its loads before it waits for
  // one. For a type that is not inlined, the loads only bring the elements into the cache.
  template <class T, int Count, int Parts>
  TYPEDCOPY_INLINE Loads<T, Count, Parts> start(const uint32_t (&offsets)[Parts]) const {
    Loads<T, Count, Parts> loads;
    const char* from[Parts];
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Parts; ++i) {
      loads.at[i] = cut<Loads<T, Count, Parts>::kWords>(constant).at[0];
      from[i] = data + offsets[i];
    }
    if (bytes == 16) loads.template start<16>(from);
    if (bytes == 8) loads.template start<8>(from);
    if (bytes == 4) loads.template start<4>(from);
    if (bytes == 2) loads.template start<2>(from);
    if (bytes == 1) loads.template start<1>(from);
    return loads;
  }

  template <class T, int Count, int Parts>
  TYPEDCOPY_INLINE auto finish(const Loads<T, Count, Parts>& loads,
                               const uint32_t (&offsets)[Parts]) const {
    constexpr int kAll = Count * Parts;
    Packet<FormatOf<T>, kAll> y;
    if (is_ready) {
      const auto values = loads.template as<FormatOf<T>>();
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kAll; ++i) {
        y.at[i] = values.at[i - i % Count];
        if constexpr (std::is_same_v<T, Noise>) {
          const auto [seed, first] = bits_as<NoiseStart>(constant);
          if (is_noise) y.at[i] = noise_at(seed, first + offsets[i / Count] + i % Count * step);
        }
      }
      return y;
    }
    const bool is_cast = visit_format(stored.plain_id, [&]<class F>(F) {
      if constexpr (IsInlined<F, T>) return try_cast(loads.template as<F>(), y, {});
      return false;
    });
    if (!is_cast) [[unlikely]] {
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kAll; ++i) {
        y.at[i] = read_any<T, Count>(data + (offsets[i / Count] + i % Count * step), stored);
      }
    }
    if (step == 0) {
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kAll; ++i) y.at[i] = y.at[i - i % Count];
    }
    return y;
  }

  template <class T, int Count, int Parts, int MaxBytes = kPacketBytes / Count>
  TYPEDCOPY_INLINE void store(const Packet<FormatOf<T>, Count * Parts>& x,
                              const uint32_t (&offsets)[Parts], TorchCastRules cast_rules) const {
    const bool is_cast = visit_format(stored.plain_id, [&]<class F>(F) {
      if constexpr (IsInlined<F, T> && F::bytes <= MaxBytes) {
        Packet<F, Count * Parts> y;
        if (!try_cast(x, y, cast_rules)) return false;
        TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Parts; ++i) {
          write(data + offsets[i], cut<Count>(y).at[i]);
        }
        return true;
      }
      return false;
    });
    if (is_cast) return;
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count * Parts; ++i) {
      write_any<T, Count>(data + (offsets[i / Count] + i % Count * step), stored, x.at[i],
                          cast_rules);
    }
  }
};

}  // namespace typedcopy::device

// The device kernels of a map. They are launched as those in kernels.h are.
#pragma once

#include <stdexcept>
#include <utility>

#include "engine/device/elements.h"

namespace typedcopy::device {

template <class Function, class = typename Signature<Function>::Inputs,
          class = std::make_integer_sequence<int, Signature<Function>::count - 1>>
struct MapKernels;

template <class Function, class... In, int... K>
struct MapKernels<Function, List<In...>, std::integer_sequence<int, K...>> {
  static constexpr int kCount = 1 + sizeof...(In);

  struct Arguments {
    Function function;
    char* data[kCount];
    Source sources[kCount];
    Constant constants[kCount];
    int64_t count;
    Habits habits;

    explicit Arguments(const Map& map)
        : function(map.parameters.get<Function>()), count(map.numel()), habits(map.habits) {
      for (int k = 0; k < kCount; ++k) {
        data[k] = map.operands[k].data;
        sources[k] = map.operands[k].source;
        constants[k] = map.operands[k].constant;
      }
    }

    struct Shared {};
    TYPEDCOPY_INLINE void load(Thread, Shared&) const {}
  };

  // Every operand is a constant or an aligned run of F. A thread takes 16 bytes of each.
  template <class F>
  struct Runs : Arguments {
    static constexpr int kPacket = 16 / F::bytes;
    using P = Packet<F, kPacket>;
    using Arguments::Arguments;

    static bool serves(const Map& map, int id) {
      bool fits = map.rank() == 1;
      for (int k = 0; k < kCount; ++k) {
        const Operand& operand = map.operands[k];
        if (operand.source == Source::Constant) continue;
        fits &= operand.element == Element{operand.element.scalar} &&
                operand.element.scalar->id == id && map.dims[0].strides[k] == F::bytes &&
                uintptr_t(operand.data) % sizeof(P) == 0;
      }
      return fits;
    }

    int64_t blocks() const { return ceil_div(this->count, kThreads * kPacket); }

    template <class T>
    TYPEDCOPY_INLINE T value(int k, Storage<F> x) const {
      return this->sources[k] == Source::Memory ? to_computed<T, F>(x)
                                                : this->constants[k].template get<T>();
    }

    template <class Unit>
    TYPEDCOPY_INLINE void step(int64_t at) const {
      Unit units[kCount] = {};
      TYPEDCOPY_DEVICE_UNROLL for (int k = 1; k < kCount; ++k) {
        if (this->sources[k] == Source::Memory)
          units[k] = read<Unit>(this->data[k] + at * F::bytes);
      }
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < int(sizeof(Unit) / F::bytes); ++i) {
        const auto y = this->function(value<In>(K + 1, units[K + 1].at[i])...);
        units[0].at[i] = from_computed<F>(y, this->habits);
      }
      write(this->data[0] + at * F::bytes, units[0]);
    }

    TYPEDCOPY_INLINE void store(Thread thread, const typename Arguments::Shared&) const {
      int64_t at = (thread.block * kThreads + thread.index) * kPacket;
      if (at + kPacket <= this->count) return step<P>(at);
      TYPEDCOPY_DEVICE_LOOP for (; kPacket > 1 && at < this->count; ++at) step<Packet<F, 1>>(at);
    }
  };

  // Any types and strides. Neighbouring threads write neighbouring elements of dst.
  struct Anywhere : Arguments {
    // More would pass the 4 KiB that a kernel's arguments may take. It means 2^33 elements.
    static constexpr int kMaxDims = 32;
    static constexpr int kPerThread = 4;

    AnyElement elements[kCount];
    int rank;
    struct {
      Divisor size;
      int64_t strides[kCount];
    } dims[kMaxDims];

    explicit Anywhere(const Map& map) : Arguments(map), rank(map.rank()) {
      if (rank > kMaxDims)
        throw std::invalid_argument("a device kernel takes 32 dimensions at most");
      for (int k = 0; k < kCount; ++k) elements[k] = AnyElement(map.operands[k]);
      for (int i = 0; i < rank; ++i) {
        dims[i].size = Divisor(map.dims[i].size, this->count);
        std::copy_n(map.dims[i].strides, kCount, dims[i].strides);
      }
    }

    int64_t blocks() const { return ceil_div(this->count, kThreads * kPerThread); }

    template <class T>
    TYPEDCOPY_INLINE AnyBits fetch(int k, int64_t offset) const {
      using F = FormatOf<T>;
      if (this->sources[k] == Source::Memory)
        return read_any<T>(this->data[k] + offset, elements[k]);
      if (this->sources[k] == Source::Position)
        return {this->constants[k].template get<uint64_t>() + offset, 0};
      return to_any<F>(this->constants[k].template get<Storage<F>>());
    }

    TYPEDCOPY_INLINE void store(Thread thread, const typename Arguments::Shared&) const {
      TYPEDCOPY_DEVICE_LOOP for (int turn = 0; turn < kPerThread; ++turn) {
        int64_t index = (thread.block * kPerThread + turn) * kThreads + thread.index;
        if (index >= this->count) return;
        int64_t offsets[kCount] = {};
        TYPEDCOPY_DEVICE_LOOP for (int i = 0; i < rank; ++i) {
          const int64_t at = i < rank - 1 ? dims[i].size.split(index) : index;
          TYPEDCOPY_DEVICE_UNROLL for (int k = 0; k < kCount; ++k) offsets[k] +=
              at * dims[i].strides[k];
        }
        [[maybe_unused]] const AnyBits bits[] = {{}, fetch<In>(K + 1, offsets[K + 1])...};
        const auto y = this->function(widen<In>(bits[K + 1], elements[K + 1])...);
        write_any(this->data[0] + offsets[0], elements[0], y, this->habits);
      }
    }
  };
};

template <class Function>
void launch_map(const Map& map, Queue queue) {
  ::Backend::launch(typename MapKernels<Function>::Anywhere(map), queue);
}

// For a function whose operands are most often all of the declared type S.
template <class Function, class S>
void launch_map_of(const Map& map, Queue queue) {
  if constexpr (S::Format::bytes > 1) {
    using Runs = typename MapKernels<Function>::template Runs<typename S::Format>;
    if (Runs::serves(map, S::id)) return ::Backend::launch(Runs(map), queue);
  }
  launch_map<Function>(map, queue);
}

}  // namespace typedcopy::device

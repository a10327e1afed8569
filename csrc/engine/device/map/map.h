// The device kernel of a map.
#pragma once

#include <utility>

#include "device/primitives.h"
#include "engine/device/map/operand.h"

namespace typedcopy::device {

// A thread's start costs as much as 8 elements do. Where elements are only a byte or two, that
// keeps a GPU from the speed of its memory. So the commonest functions take more, at a cost in
// code.
template <class Function>
inline constexpr bool kIsCommonest = false;

template <class Function, class = typename Signature<Function>::Results,
          class = typename Signature<Function>::Inputs, class = UpTo<Signature<Function>::outputs>,
          class = UpTo<Signature<Function>::count - Signature<Function>::outputs>>
struct MapKernels;

// J counts the outputs, and K the inputs.
template <class Function, class... Out, class... In, int... J, int... K>
struct MapKernels<Function, List<Out...>, List<In...>, std::integer_sequence<int, J...>,
                  std::integer_sequence<int, K...>> {
  static constexpr int kOutputs = sizeof...(Out), kOperands = kOutputs + sizeof...(In);
  static constexpr int kWidest = std::max({sizeof(Out)..., sizeof(In)...});
  // A packet has 16 bytes of the widest operand, which makes kFull elements. Operands that are seen
  // as float may be stored in 16 bits, and then kHalves elements fit.
  static constexpr int kFull = kPacketBytes / std::max(kWidest, 2);
  static constexpr int kHalves = (std::is_same_v<In, float> || ...) && kWidest == 4 ? 8 : kFull;

  // Along dst's innermost dimension, each operand has `Count` adjacent elements or repeats one.
  // With a `Count` of 1, the operands may therefore have any strides.
  template <int Count>
  struct Packed : Unshared {
    // A thread takes as many packets as it has registers for.
    static constexpr int kUsualParts = kOperands > 5 ? 1
                                       : Count == 1  ? std::min(4, kFull)
                                                     : std::max(1, kHalves / Count);
    static constexpr bool kTakesDouble = kIsCommonest<Function> && Count != kFull;
    static constexpr int kParts = kTakesDouble ? 2 * kUsualParts : kUsualParts;
    static constexpr int kElements = Count * kParts;
    using Offsets = typename Indexer<uint32_t, kOperands>::template Offsets<kParts>;

    Function function;
    TorchCastRules cast_rules[kOutputs];
    AnyOperand operands[kOperands];
    Indexer<uint32_t, kOperands> indexer;

    explicit Packed(Map map)
        : function(map.parameters.get<Function>()), cast_rules{map.operands[J].cast_rules...} {
      for (int k = 0; k < kOperands; ++k) operands[k] = AnyOperand(map, k, Count);
      map.in_packets(Count);
      for (const MapDim& dim : map.dims) indexer.push(dim.size, dim.strides);
    }
    int64_t blocks() const { return Turns<kParts>::blocks(indexer.count()); }

    TYPEDCOPY_INLINE void store(Thread thread, const Shared&) const {
      const Turns<kParts> turns(thread, indexer.count());
      if (turns.is_idle) return;
      const Offsets offsets = indexer.locate(turns.at);
      widen(offsets, operands[kOutputs + K].template start<In, Count>(offsets.of[kOutputs + K])...);
    }

    TYPEDCOPY_INLINE void widen(const Offsets& offsets,
                                const AnyOperand::Loads<In, Count, kParts>&... loads) const {
      compute(offsets, operands[kOutputs + K].finish(loads, offsets.of[kOutputs + K])...);
    }

    template <int Which, class P>
    TYPEDCOPY_INLINE static P& packet_of(Output<Which, P>& output) {
      return output.value;
    }

    TYPEDCOPY_INLINE void compute(const Offsets& offsets,
                                  const Packet<FormatOf<In>, kElements>&... inputs) const {
      Outputs<Packet<FormatOf<Out>, kElements>...> results;
      TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < kElements; ++i) {
        const auto y = function(bits_as<In>(inputs.at[i])...);
        ((packet_of<J>(results).at[i] = bits_as<Storage<FormatOf<Out>>>(output_of<J>(y))), ...);
      }
      (operands[J].template store<Out, Count>(packet_of<J>(results), offsets.of[J], cast_rules[J]),
       ...);
    }
  };

  static void launch(const Map& map, Queue queue) {
    const bool can_pack = (AnyOperand::can_pack<Out>(map.operands[J]) && ...) &&
                          (AnyOperand::can_pack<In>(map.operands[kOutputs + K]) && ...);
    const int packets[] = {kHalves, kFull};
    for_each_launch(map, std::span(packets, can_pack ? 2 : 0), [&](const Map& part, int packet) {
      if (packet == kHalves) return ::Backend::launch(Packed<kHalves>(part), queue);
      if (packet == kFull) return ::Backend::launch(Packed<kFull>(part), queue);
      ::Backend::launch(Packed<1>(part), queue);
    });
  }
};

}  // namespace typedcopy::device

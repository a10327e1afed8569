// The device kernels of a block format. The compiler is given the backend's header and then this
// one, ahead of the generated source.
#pragma once

#include "device/primitives.h"
#include "engine/device/blocks/decode.h"
#include "engine/device/blocks/encode.h"

namespace typedcopy::device {

using blocks::kPiece;

template <class Kernel>
void launch_run(const blocks::Run& run, const Queue* queue) {
  ::Backend::launch(Kernel(run), *queue);
}

// A thread has enough registers for two pieces. If it takes both, half as many threads work out a
// block's scale.
template <class B, class From>
void encode_pieces(const blocks::Run& run, const Queue* queue) {
  constexpr int kLength = B::traits.length, kTwo = 2 * kPiece;
  if constexpr (kLength % kTwo == 0) {
    if (run.length % kTwo == 0) return launch_run<EncodingBlocks<B, From, kTwo>>(run, queue);
  }
  if constexpr (kLength == 0 || kLength % kTwo != 0)
    launch_run<EncodingBlocks<B, From, kPiece>>(run, queue);
}

template <class B, class To>
using Decoder = DecodingBlocks<B, To, kPacketBytes / To::bytes>;

// The general encoder serves stochastic rounding, the search, and blocks that are not made of whole
// pieces.
template <class B>
void encode_any(const blocks::Run& run, const Queue* queue) {
  using format::Float32;
  if constexpr (blocks::MayHavePieces<B>) {
    if (run.length % kPiece == 0)
      return launch_run<EncodingBlocks<B, Float32, kPacketBytes / 4, true>>(run, queue);
  }
  if constexpr (blocks::MayHaveOddBlocks<B>)
    launch_run<EncodingBlocks<B, Float32, blocks::kPerByte<B>, true>>(run, queue);
}

template <class B>
constexpr blocks::Kernels encoders() {
  using namespace format;
  if constexpr (blocks::MayHavePieces<B>) {
    return {{encode_pieces<B, Half>, encode_pieces<B, BFloat16>, encode_pieces<B, Float32>},
            encode_any<B>};
  }
  return {{}, encode_any<B>};
}

template <class B>
constexpr blocks::Kernels decoders() {
  using namespace format;
  blocks::Kernels kernels{};
  if constexpr (blocks::MayHavePieces<B>) {
    kernels = {{launch_run<Decoder<B, Half>>, launch_run<Decoder<B, BFloat16>>,
                launch_run<Decoder<B, Float32>>},
               nullptr};
  }
  if constexpr (blocks::MayHaveOddBlocks<B>)
    kernels.general = launch_run<DecodingBlocks<B, Float32, blocks::kPerByte<B>>>;
  return kernels;
}

}  // namespace typedcopy::device

namespace typedcopy::blocks {
namespace backend = device;
}

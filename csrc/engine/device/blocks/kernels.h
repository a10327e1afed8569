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

// A thread has enough registers for two pieces, so it encodes a block of that length on its own.
template <class B, class From>
using Encoder = EncodingBlocks<B, From, B::traits.length == 2 * kPiece ? 2 * kPiece : kPiece>;

template <class B, class To>
using Decoder = DecodingBlocks<B, To, kPacketBytes / To::bytes>;

// The general encoder serves stochastic rounding, and blocks that are not made of whole pieces.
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
    return {{launch_run<Encoder<B, Half>>, launch_run<Encoder<B, BFloat16>>,
             launch_run<Encoder<B, Float32>>},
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

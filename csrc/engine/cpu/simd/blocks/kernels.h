// The CPU kernels of a block format. The compiler is given this ahead of the generated source.
#pragma once

#include "engine/cpu/simd/blocks/decode.h"
#include "engine/cpu/simd/blocks/encode.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

using blocks::MayHaveOddBlocks, blocks::MayHavePieces;

// A block whose length is no multiple of kPiece is left to the reference loop.
template <class B>
void encode_any(const Run& run, const device::Queue*) {
  for (int64_t block = 0; block < run.blocks; ++block)
    blocks::encode_block<B, format::Float32>(run, block);
}

template <class B>
void decode_any(const Run& run, const device::Queue*) {
  for (int64_t block = 0; block < run.blocks; ++block) blocks::decode_block<B>(run, block);
}

template <class B>
constexpr blocks::Kernels encoders() {
  using namespace format;
  if constexpr (MayHavePieces<B>) {
    using E = Encoder<B>;
    return {{E::template encode<Half>, E::template encode<BFloat16>, E::template encode<Float32>},
            encode_any<B>};
  }
  return {{}, encode_any<B>};
}

template <class B>
constexpr blocks::Kernels decoders() {
  using namespace format;
  blocks::Kernels kernels{};
  if constexpr (MayHavePieces<B>) {
    kernels = {
        {Decoder<B, Half>::decode, Decoder<B, BFloat16>::decode, Decoder<B, Float32>::decode},
        nullptr};
  }
  if constexpr (MayHaveOddBlocks<B>) kernels.general = decode_any<B>;
  return kernels;
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

namespace typedcopy::blocks {
namespace backend = cpu::TYPEDCOPY_ISA;
}

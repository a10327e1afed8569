// The kernels of block_formats.h. This is compiled once for each instruction set.
#include "../block_formats.h"
#include "engine/cpu/simd/block_kernels.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {
namespace {

template <class B>
constexpr blocks::Codec codec_without_half(const char* name) {
  using format::BFloat16, format::Float32;
  using E = Encoder<B>;
  return blocks::codec_of<B>(
      name, "", "", /*default_length=*/128,
      {{nullptr, E::template encode<BFloat16>, E::template encode<Float32>}, encode_any<B>},
      {{nullptr, Decoder<B, BFloat16>::decode, Decoder<B, Float32>::decode}, decode_any<B>});
}

}  // namespace

checks::Codecs codecs() {
  return {codec_without_half<checks::SmallFloats>("small floats"),
          codec_without_half<checks::PowerScaled>("power scaled"),
          codec_without_half<checks::Affine>("affine")};
}

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

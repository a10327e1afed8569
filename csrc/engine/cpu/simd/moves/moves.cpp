// The kernels that only move bits are compiled for each element width, not for each type.
#include "engine/cpu/simd/moves/groups.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <int Width, int Size = max_group(Width)>
constexpr MoveKernels move_kernels() {
  if constexpr (Size < 2) {
    MoveKernels kernels{};
    kernels.rows = rows<Width>;
    kernels.stream = stream<Width>;
    kernels.cells = cells<Width>;
    kernels.fill = fill<Width>;
    kernels.transpose = transpose<Width>;
    kernels.transpose_in = transpose<Width, Walk::AlongSrc, kVectorBytes>;
    kernels.transpose_out = transpose<Width, Walk::AlongDst>;
    kernels.transpose_streaming = transpose<Width, Walk::Streaming, kCacheLine>;
    kernels.strided = strided<Width>;
    return kernels;
  } else {
    MoveKernels kernels = move_kernels<Width, Size - 1>();
    kernels.interleave[Size] = interleave<Width, Size>;
    kernels.deinterleave[Size] = deinterleave<Width, Size>;
    return kernels;
  }
}

extern constinit const MoveTable kMoveTable{
    {move_kernels<1>(), move_kernels<2>(), move_kernels<4>(), move_kernels<8>(),
     move_kernels<16>()},
    drain_streaming_stores};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

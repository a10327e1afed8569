// The kernels that compute. Most go by the type that they compute in, so there are few of them.
#include "cpu/simd/folds.h"
#include "cpu/simd/map.h"
#include "cpu/simd/scaled.h"
#include "scalars.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class Functions, class Scalars>
struct Tables;
template <class... Function, class... S>
struct Tables<List<Function...>, List<S...>> {
  template <class Dst>
  static constexpr ScaledKernels kScaledTo[] = {
      scaled_kernels<typename Dst::Format, typename S::Format>()...};

  static constexpr StripKernel kFused[] = {map_strip<Function>...};
  static constexpr const ScaledKernels* kScaled[] = {kScaledTo<S>...};
  static constexpr FoldKernels kFolds[] = {fold_kernels<typename S::Format>()...};
};
using All = Tables<fused::Functions, declared::Scalars>;

extern constinit const ArithmeticTable kArithmeticTable{All::kFused, All::kScaled, kScaledBatch,
                                                        All::kFolds};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// The kernels that compute on the declared types as they are stored.
#include "engine/cpu/simd/maps/folds.h"
#include "engine/cpu/simd/maps/scaled.h"
#include "scalars.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class Scalars>
struct Tables;
template <class... S>
struct Tables<List<S...>> {
  template <class Dst>
  static constexpr ScaledKernels kScaledTo[] = {
      scaled_kernels<typename Dst::Format, typename S::Format>()...};

  static constexpr const ScaledKernels* kScaled[] = {kScaledTo<S>...};
  static constexpr FoldKernels kFolds[] = {fold_kernels<typename S::Format>()...};
};
using All = Tables<declared::Scalars>;

extern constinit const ArithmeticTable kArithmeticTable{All::kScaled, kScaledBatch, All::kFolds};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

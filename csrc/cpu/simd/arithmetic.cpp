// The kernels that compute go by the type that they compute in, so there are few of them.
#include "core/fused.h"
#include "cpu/simd/folds.h"
#include "cpu/simd/map.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class>
struct Strips;
template <class... Function>
struct Strips<List<Function...>> {
  static constexpr StripKernel kernels[] = {map_strip<Function>...};
};

extern constinit const ArithmeticTable kArithmeticTable{
    Strips<fused::Functions>::kernels,
    {{fold_strip<Sum<float>, 1>, fold_strip<Sum<double>, 1>},
     {fold_strip<Sum<float>, 2>, fold_strip<Sum<double>, 2>}},
    {fold_strip<Peak<float>, 1>, fold_strip<Peak<double>, 1>}};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

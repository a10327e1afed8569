// The kernels that compute on the declared types as they are stored.
#include "engine/cpu/simd/maps/folds.h"
#include "engine/cpu/simd/maps/scaled_at_random.h"
#include "engine/cpu/simd/maps/scaled_each.h"
#include "scalars.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {

template <class F>
concept IsWideSide = IsFloat<F> && (F::bits == 16 || F::bits == 32);
template <class F>
concept IsByteSide = F::bytes == 1 && (F::has_sign_bit || (IsInteger<F> && !IsSmallInteger<F>));

template <class To, class From>
constexpr ScaledKernels scaled_kernels() {
  ScaledKernels kernels{};
  if constexpr (IsWideSide<To> && (IsWideSide<From> || IsByteSide<From>)) {
    kernels.scale = scale_strip<To, From, false>;
    kernels.scale_each = map_rows<scale_each<To, From, false>>;
  }
  if constexpr (IsWideSide<From> && (IsWideSide<To> || IsByteSide<To>)) {
    kernels.scale_and_clamp = scale_strip<To, From, true>;
    kernels.scale_and_clamp_each = map_rows<scale_each<To, From, true>>;
  }
  if constexpr (IsWideSide<From> && IsByteSide<To> && IsSigned<To>) {
    kernels.divide = divide_strip<To, From>;
    kernels.divide_each = map_rows<divide_each<To, From>>;
  }
  constexpr bool kIsSignedFloat = RoundsInFixedPoint<To> && IsSigned<To>;
  if constexpr (IsWideSide<From> && (kIsSignedFloat || std::is_same_v<To, format::BFloat16>))
    kernels.scale_at_random = strip_at_random<To, From, /*Divides=*/false>;
  if constexpr (IsWideSide<From> && To::bytes == 1 &&
                (kIsSignedFloat || std::is_same_v<To, format::Signed<8>>))
    kernels.divide_at_random = strip_at_random<To, From, /*Divides=*/true>;
  return kernels;
}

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

extern constinit const ArithmeticTable kArithmeticTable{
    All::kScaled, kScaledBatch, All::kFolds, {make_noise, make_listed_noise}};

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// Casts one element at a time, at any strides. Where a move would have to go that way too, this
// does both in one pass, so that memory is never left idle while a buffer is cast.
#include "engine/cpu/simd/moves/runs.h"
#include "scalar/number.h"
#include "scalars.h"

namespace typedcopy::cpu::TYPEDCOPY_ISA {
namespace {

template <class F>
concept IsCppFloat = std::is_same_v<F, format::Float32> || std::is_same_v<F, format::Float64>;
template <class F>
concept IsCppInteger = IsInteger<F> && (F::bits == 8 || (F::is_signed && F::bits > 8));

// The casts to a wide type that take one instruction, which has the bits of cast_one.
template <class To, class From>
concept IsOneInstruction = !IsBitwise<To, From> && To::bytes >= 4 &&
                           (IsCppFloat<To> ? IsCppFloat<From> || IsCppInteger<From>
                                           : IsCppInteger<To> && IsCppInteger<From>);

template <class To, class From>
void cast_spaced(const Tile& tile) {
  const Tile t = tile.cols < min<int64_t>(tile.rows, 8) ? flipped(tile) : tile;
  const auto cast = [](char* dst, const char* src)
                        TYPEDCOPY_LAMBDA { store(dst, Computed<To>(load<Computed<From>>(src))); };
  const int64_t *const listed_dst = t.extras->dst_offsets, *const listed_src =
                                                               t.extras->src_offsets;
  const int64_t dst_step = t.dst_stride.col, src_step = t.src_stride.col;
  constexpr int kLead = 128;  // element by element, too few lines would be in flight
  for (int64_t r = 0; r < t.rows; ++r) {
    char* dst = t.dst + offset_of(r, t.dst_stride.row, listed_dst);
    const char* src = t.src + offset_of(r, t.src_stride.row, listed_src);
    if (dst_step == kListed || src_step == kListed) {
      for (int64_t c = 0; c < t.cols; ++c)
        cast(dst + offset_of(c, dst_step, listed_dst), src + offset_of(c, src_step, listed_src));
      continue;
    }
    int64_t left = t.cols;
    for (; t.cols >= kLead / 2 && left >= 4; left -= 4, dst += 4 * dst_step, src += 4 * src_step) {
      prefetch(uintptr_t(dst) + kLead * dst_step);
      prefetch(uintptr_t(src) + kLead * src_step);
      TYPEDCOPY_UNROLL for (int i = 0; i < 4; ++i) cast(dst + i * dst_step, src + i * src_step);
    }
    for (; left > 0; --left, dst += dst_step, src += src_step) cast(dst, src);
  }
}

template <class To, class From>
constexpr Kernel spaced_kernel() {
  if constexpr (IsOneInstruction<To, From>) return cast_spaced<To, From>;
  return nullptr;
}

template <class Scalars>
struct Table;
template <class... S>
struct Table<List<S...>> {
  template <class Dst>
  static constexpr Kernel kTo[] = {spaced_kernel<typename Dst::Format, typename S::Format>()...};
  static constexpr const Kernel* kAll[] = {kTo<S>...};
};

}  // namespace

extern constinit const Kernel* const* const kSpacedCasts = Table<declared::Scalars>::kAll;

}  // namespace typedcopy::cpu::TYPEDCOPY_ISA

// The casts of the kernels that rearrange elements. Those are compiled for each pair of widths, not
// of types, so the code grows with the sum of the pairs and the patterns, not with their product.
#pragma once

#include <algorithm>

#include "engine/device/core/stored_type.h"

namespace typedcopy::device {

// The cast of a copy that changes no bits.
template <int Bytes>
struct NoCast {
  using To = Raw<Bytes>;
  using From = To;
  static constexpr int kWidest = Bytes;

  explicit NoCast(const Cast&) {}

  TYPEDCOPY_INLINE Storage<To> one(Storage<From> x) const { return x; }

  template <int Count>
  TYPEDCOPY_INLINE Packet<To, Count> operator()(const Packet<From, Count>& x) const {
    return x;
  }
};

template <int DstBytes, int SrcBytes>
struct SizedCast {
  using To = Raw<DstBytes>;
  using From = Raw<SrcBytes>;
  static constexpr int kWidest = std::max(DstBytes, SrcBytes);

  AnyStoredType dst, src;
  TorchCastRules cast_rules;

  explicit SizedCast(const Cast& cast)
      : dst(cast.dst), src(cast.src), cast_rules(cast.cast_rules) {}

  TYPEDCOPY_INLINE Storage<To> one(Storage<From> x) const { return any(x, dst, src, cast_rules); }

  template <int Count>
  TYPEDCOPY_INLINE Packet<To, Count> operator()(const Packet<From, Count>& x) const {
    Packet<To, Count> y;
    if constexpr (kWidest <= 4) {
      if (try_common(x, y)) [[likely]] {
        return y;
      }
    }
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; ++i) y.at[i] = one(x.at[i]);
    return y;
  }

 private:
  template <int Count>
  TYPEDCOPY_INLINE bool try_common(const Packet<From, Count>& x, Packet<To, Count>& y) const {
    Packet<format::Float32, Count> wide;
    const auto widen = [&]<class F>(F) {
      if constexpr (IsCommon<F> && F::bytes == SrcBytes) {
        return try_cast(bits_as<Packet<F, Count>>(x), wide, cast_rules);
      }
      return false;
    };
    const auto narrow = [&]<class F>(F) {
      if constexpr (IsCommon<F> && F::bytes == DstBytes) {
        Packet<F, Count> result;
        if (!try_cast(wide, result, cast_rules)) return false;
        y = bits_as<Packet<To, Count>>(result);
        return true;
      }
      return false;
    };
    return visit_format(src.plain_id, widen) && visit_format(dst.plain_id, narrow);
  }

  template <class S>
  TYPEDCOPY_INLINE static Storage<To> from(Storage<S> x, AnyStoredType dst,
                                           TorchCastRules cast_rules) {
    Storage<To> y{};
    visit_format(dst.id, [&]<class D>(D) {
      if constexpr (D::bytes == DstBytes && D::kind != Kind::Opaque) {
        y = bits_as<Storage<To>>(dst.with_signs<D>(cast_one<D, S>(x, cast_rules)));
      }
      return true;
    });
    return y;
  }

  TYPEDCOPY_DEVICE_CALL static Storage<To> any(Storage<From> x, AnyStoredType dst,
                                               AnyStoredType src, TorchCastRules cast_rules) {
    Storage<To> y{};
    visit_format(src.id, [&]<class S>(S) {
      if constexpr (S::bytes == SrcBytes && S::kind != Kind::Opaque) {
        y = from<S>(src.with_signs<S>(bits_as<Storage<S>>(x)), dst, cast_rules);
      }
      return true;
    });
    return y;
  }
};

template <class Visit>
void visit_width(int bytes, Visit visit) {
  switch (bytes) {
    case 1: return visit(std::integral_constant<int, 1>{});
    case 2: return visit(std::integral_constant<int, 2>{});
    case 4: return visit(std::integral_constant<int, 4>{});
    case 8: return visit(std::integral_constant<int, 8>{});
    default: return visit(std::integral_constant<int, 16>{});
  }
}

// Calls `visit` with a NoCast of `word` bytes, or with a SizedCast if `word` is 0.
template <class Visit>
void visit_cast(const Cast& cast, int word, Visit visit) {
  if (word) return visit_width(word, [&](auto bytes) { visit(NoCast<bytes>(cast)); });
  visit_width(cast.dst.width(), [&]<int Dst>(std::integral_constant<int, Dst>) {
    visit_width(cast.src.width(), [&](auto src) { visit(SizedCast<Dst, src>(cast)); });
  });
}

}  // namespace typedcopy::device

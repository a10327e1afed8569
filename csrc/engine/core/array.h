// A tensor and a number, as plain data.
#pragma once

#include <complex>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <variant>

#include "engine/core/transfer.h"

namespace typedcopy {

using Sizes = std::span<const int64_t>;

inline int64_t numel(Sizes sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

// An Array is a view: it owns neither its elements nor its sizes and strides.
struct Array {
  char* data;
  StoredType stored;
  Sizes sizes;
  Sizes strides;  // in elements

  const ScalarInfo& scalar() const { return *stored.scalar; }
  bool is_empty() const { return numel(sizes) == 0; }

  // The stride in bytes of the dimension `back` places before the last, or 0 if that broadcasts.
  int64_t stride_from_end(size_t back) const {
    if (back >= sizes.size() || sizes.rbegin()[back] == 1) return 0;
    return strides.rbegin()[back] * stored.width();
  }
};

// Describes a copy from src, which broadcasts, into dst, which must not be empty.
inline Transfer transfer_between(const Array& dst, const Array& src,
                                 TorchCastRules cast_rules = {}) {
  Transfer transfer;  // braces would clear every dimension
  transfer.dst = dst.data;
  transfer.src = src.data;
  transfer.cast = {dst.stored, src.stored, cast_rules};
  for (size_t back = 0; back < dst.sizes.size(); ++back) {
    transfer.layout.push(
        {dst.sizes.rbegin()[back], dst.stride_from_end(back), src.stride_from_end(back)});
  }
  return transfer;
}

using Number = std::variant<int64_t, uint64_t, std::complex<double>>;

// An input that may be an array, a number, or left out.
struct Term {
  std::optional<Array> array = {};
  std::optional<Number> number = {};

  bool is_given() const { return array || number; }
};

}  // namespace typedcopy

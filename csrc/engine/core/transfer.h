// One copy, as plain data: all that the torch-free half of the library is told.
#pragma once

#include "engine/core/layout.h"
#include "scalar/format.h"

namespace typedcopy {

// How one side stores its values. torch's lazy views hold the negative or the conjugate.
struct StoredType {
  const ScalarInfo* scalar;
  bool negated = false;
  bool conjugated = false;

  int width() const { return scalar->width; }
  bool has_signs() const { return negated || conjugated; }
  bool operator==(const StoredType&) const = default;
};

inline bool is_aligned(const char* data, const ScalarInfo& scalar) {
  return (uintptr_t(data) & (alignment_of(scalar) - 1)) == 0;
}

struct Cast {
  StoredType dst;
  StoredType src;
  TorchCastRules cast_rules = {};  // those of dst

  // The run-time form of IsBitwise, which also compares the lazy sign bits.
  bool keeps_bits() const {
    const bool alike =
        dst.scalar->kind == Kind::Integer
            ? src.scalar->kind == Kind::Integer && dst.scalar->bits == src.scalar->bits
            : dst.scalar == src.scalar && dst.scalar->kind != Kind::Bool;
    return alike && dst.negated == src.negated && dst.conjugated == src.conjugated;
  }
};

struct Transfer {
  char* dst = nullptr;
  const char* src = nullptr;
  Layout layout;
  Cast cast;
};

}  // namespace typedcopy

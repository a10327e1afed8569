// Turns a linear index into the offsets of several operands, without a division.
#pragma once

#include <bit>
#include <stdexcept>

#include "device/kernels.h"

namespace typedcopy::device {

// A device has no instruction to divide. For a divisor that is known ahead of the launch, and a
// dividend whose top bit is clear, a multiplication and a shift suffice (Granlund and Montgomery).
template <class U>
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(U value) : shift_(std::bit_width(value - 1)) {
    multiplier_ = ((Wide{1} << (kBits - 1 + shift_)) - 1) / value + 1;
    value_ = value;
  }

  TYPEDCOPY_INLINE U divide(U n) const {
    return U(Wide{U(2 * n)} * multiplier_ >> kBits) >> shift_;
  }

  // Returns the remainder, and leaves the quotient in `n`.
  TYPEDCOPY_INLINE U split(U& n) const {
    const U whole = n;
    n = divide(n);
    return whole - n * value_;
  }

 private:
  using Wide = std::conditional_t<sizeof(U) == 4, uint64_t, __uint128_t>;
  static constexpr int kBits = 8 * sizeof(U);

  U value_, multiplier_;
  uint32_t shift_;
};

// More dimensions would exceed the 4 KiB that a kernel's arguments may take. Those of size 1 are
// dropped, so only a tensor of at least 2^33 elements can have more.
inline constexpr int kMaxDims = 32;

// U must hold every index and offset. 32 bits take a third of the instructions that 64 do.
template <class U, int Sides>
class Indexer {
 public:
  template <int Count>
  struct Offsets {
    U of[Sides][Count];
  };

  // Adds an outer dimension.
  void push(int64_t size, const int64_t* strides) {
    if (size == 1) return;
    if (rank_ == kMaxDims)
      throw std::invalid_argument("a device kernel takes 32 dimensions at most");
    Dimension& dim = dims_[rank_++];
    dim.span = Divisor<U>(count_);
    for (int side = 0; side < Sides; ++side) {
      dim.carry[side] = strides[side] - reach_[side];
      reach_[side] = strides[side] * size;
    }
    count_ *= size;
  }

  void push(int64_t size, std::initializer_list<int64_t> strides) { push(size, strides.begin()); }

  TYPEDCOPY_INLINE U count() const { return count_; }

  template <int Count>
  TYPEDCOPY_INLINE Offsets<Count> locate(const U (&indices)[Count]) const {
    Offsets<Count> offsets;
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; ++i) {
      TYPEDCOPY_DEVICE_UNROLL for (int side = 0; side < Sides; ++side) {
        offsets.of[side][i] = indices[i] * dims_[0].carry[side];
      }
    }
    if (rank_ > 1) {
      carry(dims_[1], indices, offsets);
      if (rank_ > 2) {
        carry(dims_[2], indices, offsets);
        TYPEDCOPY_DEVICE_LOOP for (int d = 3; d < rank_; ++d) carry(dims_[d], indices, offsets);
      }
    }
    return offsets;
  }

  TYPEDCOPY_INLINE Offsets<1> locate(U index) const {
    const U indices[] = {index};
    return locate(indices);
  }

 private:
  // An offset starts as the index times the innermost stride. Each outer dimension then adds its
  // `carry`, modulo U, for each time that the index has passed its `span`: the number of elements
  // in the dimensions inside it. So there are no remainders, and no dimension waits for another.
  struct Dimension {
    Divisor<U> span;
    U carry[Sides];
  };

  template <int Count>
  TYPEDCOPY_INLINE static void carry(const Dimension& dim, const U (&indices)[Count],
                                     Offsets<Count>& offsets) {
    TYPEDCOPY_DEVICE_UNROLL for (int i = 0; i < Count; ++i) {
      const U times = dim.span.divide(indices[i]);
      TYPEDCOPY_DEVICE_UNROLL for (int side = 0; side < Sides; ++side) {
        offsets.of[side][i] += times * dim.carry[side];
      }
    }
  }

  U count_ = 1;
  int rank_ = 0;
  Dimension dims_[kMaxDims] = {};
  U reach_[Sides] = {};  // of the outermost dimension
};

}  // namespace typedcopy::device

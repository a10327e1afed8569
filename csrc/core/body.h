// One call of a body kernel, as plain data, and the view of a tensor that its code sees.
#pragma once

#include <utility>

#include "core/map.h"

namespace typedcopy {

// Sized so that a Body fits the 4 KiB of arguments that a device kernel may have.
inline constexpr int kMaxBodyRank = 8;
inline constexpr int kMaxBodyTensors = 12;

struct Body {
  struct Array {
    void* data;
    int64_t size[kMaxBodyRank];
    int64_t stride[kMaxBodyRank];
  };

  Array arrays[2 * kMaxBodyTensors];  // inputs, outputs, and then the gradients of both
  int64_t each[kMaxBodyRank];         // the extent of each loop around the code, outermost first
  Parameters scalars;
};

// All that a size or an extent may depend on: it is worked out on the host, ahead of the run.
struct BodyShape {
  const int64_t* size;

  explicit BodyShape(const Body::Array& array) : size(array.size) {}
};

// Strides are in elements.
template <class T, int Rank>
struct BodyTensor {
  T* data;
  const int64_t* size;
  const int64_t* stride;

  TYPEDCOPY_INLINE explicit BodyTensor(const Body::Array& array)
      : data(static_cast<T*>(array.data)), size(array.size), stride(array.stride) {}

  template <class... Index>
    requires(sizeof...(Index) == Rank && (std::is_integral_v<Index> && ...))
  TYPEDCOPY_INLINE T& operator()(Index... index) const {
    [[maybe_unused]] int dim = 0;
    int64_t offset = 0;
    ((offset += int64_t(index) * stride[dim++]), ...);
    return data[offset];
  }
};

}  // namespace typedcopy

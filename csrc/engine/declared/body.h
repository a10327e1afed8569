// One call of a body kernel, as plain data, and the view of a tensor that its code sees.
#pragma once

#include <utility>

#include "engine/declared/checked.h"
#include "engine/map/map.h"

namespace typedcopy {

// These limits let a Body fit the 4 KiB of arguments that a device kernel may have.
inline constexpr int kMaxBodyRank = 8;
inline constexpr int kMaxBodyTensors = 12;

struct Body {
  struct Tensor {
    void* data;
    int64_t size[kMaxBodyRank];
    int64_t stride[kMaxBodyRank];
  };

  Tensor tensors[2 * kMaxBodyTensors];  // inputs, outputs, and then the gradients of both
  int64_t each[kMaxBodyRank];           // the extent of each loop around the code, outermost first
  Parameters parameters;
};

// The formula for a size or an extent sees only a tensor's sizes, since it is worked out on the
// host, ahead of the run.
struct BodyShape {
  const int64_t* size;

  explicit BodyShape(const Body::Tensor& tensor) : size(tensor.size) {}
};

// Strides are in elements. Indexing is checked; code that wants no checks uses `data` and `stride`.
template <class T, int Rank>
struct BodyTensor {
  T* data;
  const int64_t* size;
  const int64_t* stride;

  TYPEDCOPY_INLINE BodyTensor(const Body::Tensor& tensor, const char* name)
      : data(static_cast<T*>(tensor.data)), size(tensor.size), stride(tensor.stride), name_(name) {}

  template <class... Index>
    requires(sizeof...(Index) == Rank && (std::is_integral_v<Index> && ...))
  TYPEDCOPY_INLINE T& operator()(Index... index) const {
    [[maybe_unused]] int dim = 0;
    int64_t offset = 0;
    ((offset += offset_along(dim++, index)), ...);
    return data[offset];
  }

 private:
  TYPEDCOPY_INLINE int64_t offset_along(int dim, int64_t index) const {
    if (uint64_t(index) >= uint64_t(size[dim])) [[unlikely]]
      fail_index(name_, dim, index, size[dim]);
    return index * stride[dim];
  }

  const char* name_;
};

}  // namespace typedcopy

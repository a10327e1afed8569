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

// A check of each index keeps a loop from being vectorised, which makes a stencil five times as
// slow. So the generator lists the indices that follow a loop, and those are checked ahead of it.
// A window stands for the `width` indices from the loop's own on, along one dimension of a tensor.
struct Window {
  int tensor, dim, loop;
  int64_t width;

  // Whether it lies within the tensor all through the loop.
  bool fits(const Body& body) const {
    return body.each[loop] - 1 <= body.tensors[tensor].size[dim] - width;
  }
};

// Windows that are known to fit.
struct Windows {
  const Window* first = nullptr;
  int count = 0;
};

// Strides are in elements. Indexing is checked; code that wants no checks uses `data` and `stride`.
template <class T, int Rank>
struct BodyTensor {
  T* data;
  const int64_t* size;
  const int64_t* stride;

  // `at` has the index of each loop.
  TYPEDCOPY_INLINE BodyTensor(const Body& body, int tensor, const char* name,
                              const int64_t* at = nullptr, Windows windows = {})
      : data(static_cast<T*>(body.tensors[tensor].data)),
        size(body.tensors[tensor].size),
        stride(body.tensors[tensor].stride),
        name_(name) {
    for (int i = 0; i < windows.count; ++i) {
      const Window& window = windows.first[i];
      if (window.tensor != tensor) continue;
      safe_[window.dim] = {uint64_t(at[window.loop]), uint64_t(window.width)};
    }
  }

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
    // For an index such as j + 1, the compiler works this out, and drops the check below.
    const bool is_safe = uint64_t(index) - safe_[dim].first < safe_[dim].count;
    if (!is_safe && uint64_t(index) >= uint64_t(size[dim])) [[unlikely]]
      fail_index(name_, dim, index, size[dim]);
    return index * stride[dim];
  }

  struct Indices {
    uint64_t first, count;
  };

  const char* name_;
  Indices safe_[Rank + 1] = {};  // one more, since an array cannot be empty
};

}  // namespace typedcopy

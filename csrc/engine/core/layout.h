// The geometry of one copy: a shared shape, and where each side keeps its elements.
#pragma once

#include <cstdint>

namespace typedcopy {

// Strides are in bytes and, as in torch, never negative.
struct Dim {
  int64_t size;
  int64_t dst;
  int64_t src;
};

// torch allows any rank, but fewer than 2^63 elements: at most 62 dimensions are longer than 1.
inline constexpr int kMaxRank = 64;

// The dimensions of a copy that has at least one element, innermost first.
class Layout {
 public:
  Layout() {}  // not `= default`, which would zero every dimension in `Layout{}`
  Layout(const Layout& other) : rank_(other.rank_) {
    for (int i = 0; i < rank_; ++i) dims_[i] = other.dims_[i];
  }
  Layout& operator=(const Layout&) = delete;

  // Adds an outer dimension. One of size 1 is dropped; one that continues the last is merged.
  void push(Dim dim) {
    if (dim.size == 1) return;
    if (rank_ > 0) {
      Dim& last = dims_[rank_ - 1];
      if (dim.dst == last.dst * last.size && dim.src == last.src * last.size) {
        last.size *= dim.size;
        return;
      }
    }
    dims_[rank_++] = dim;
  }

  void clear() { rank_ = 0; }

  // The same elements in the order that dst stores them, merged again.
  Layout in_dst_order() const {
    Dim sorted[kMaxRank];
    for (int i = 0; i < rank_; ++i) {
      int j = i;
      for (; j > 0 && sorted[j - 1].dst > dims_[i].dst; --j) sorted[j] = sorted[j - 1];
      sorted[j] = dims_[i];
    }
    Layout result;
    for (int i = 0; i < rank_; ++i) result.push(sorted[i]);
    return result;
  }

  int64_t numel() const {
    int64_t count = 1;
    for (const Dim& dim : *this) count *= dim.size;
    return count;
  }

  // The number of bytes from the start of one side's first element to the end of its last.
  int64_t extent(int64_t Dim::* side, int width) const {
    int64_t bytes = width;
    for (const Dim& dim : *this) bytes += (dim.size - 1) * dim.*side;
    return bytes;
  }

  int rank() const { return rank_; }
  const Dim& operator[](int i) const { return dims_[i]; }
  const Dim* begin() const { return dims_; }
  const Dim* end() const { return dims_ + rank_; }

 private:
  int rank_ = 0;
  Dim dims_[kMaxRank];
};

// Lists the byte offsets of `count` elements on one side, from the element numbered `first`.
inline void list_offsets(const Layout& layout, int64_t Dim::* side, int64_t first, int64_t count,
                         int64_t* offsets) {
  int64_t at[kMaxRank];
  int64_t offset = 0;
  int64_t rest = first;
  for (int i = 0; i < layout.rank(); ++i) {
    at[i] = rest % layout[i].size;
    offset += at[i] * layout[i].*side;
    rest /= layout[i].size;
  }
  const Dim inner = layout.rank() > 0 ? layout[0] : Dim{1, 0, 0};
  const int64_t size = inner.size, stride = inner.*side;
  for (int64_t done = 0, along = first % size; done < count; along = 0) {
    for (; along < size && done < count; ++along, offset += stride) offsets[done++] = offset;
    offset -= size * stride;
    for (int i = 1; i < layout.rank(); ++i) {
      offset += layout[i].*side;
      if (++at[i] < layout[i].size) break;
      offset -= layout[i].size * layout[i].*side;
      at[i] = 0;
    }
  }
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace typedcopy

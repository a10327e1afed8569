#include "engine/copy/rearrange.h"

#include "engine/copy/copy.h"

namespace typedcopy {
namespace {

// Makes `whole` a view that takes every steps[i]-th element, and has the sizes of `picked`. The
// view points into the returned strides, so the caller must keep them.
[[nodiscard]] std::vector<int64_t> step_through(Array& whole, const Array& picked, Sizes steps) {
  std::vector<int64_t> strides(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    if (picked.sizes[i] > 1) strides[i] = whole.strides[i] * steps[i];
  }
  whole.sizes = picked.sizes;
  whole.strides = strides;
  return strides;
}

}  // namespace

void transpose(const Runtime& runtime, Array dst, const Array& src, Sizes places, bool conjugate,
               bool fresh) {
  std::vector<int64_t> strides;
  strides.reserve(places.size());
  for (const int64_t place : places) strides.push_back(dst.strides[place]);
  dst.sizes = src.sizes;
  dst.strides = strides;
  dst.stored.conjugated ^= conjugate && dst.scalar().kind == Kind::Complex;
  copy(runtime, dst, src, fresh);
}

void stride(const Runtime& runtime, const Array& dst, Array src, Sizes steps, bool fresh) {
  const auto strides = step_through(src, dst, steps);
  copy(runtime, dst, src, fresh);
}

void inflate(const Runtime& runtime, Array dst, const Array& src, Sizes steps) {
  clear(runtime, dst);
  const auto strides = step_through(dst, src, steps);
  copy(runtime, dst, src);
}

}  // namespace typedcopy

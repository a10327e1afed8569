#include "engine/declared/body_run.h"

#include <stdexcept>

namespace typedcopy {
namespace {

// One point of a body's loops is assumed to cost as much as moving this many bytes.
constexpr int64_t kBytesPerPoint = 16;

bool is_ready(const Array& array, const ScalarInfo& seen) {
  return array.is_empty() ||
         (Cast{{&seen}, array.stored}.keeps_bits() && is_aligned(array.data, seen));
}

}  // namespace

BodyRun::BodyRun(const Runtime& runtime, const Parameters& parameters) : runtime_(runtime) {
  body_.parameters = parameters;
}

void BodyRun::read(int index, const Array& array, const ScalarInfo& seen) {
  if (is_ready(array, seen)) return hold(index, array);
  copy(runtime_, temporaries_.emplace_back(runtime_, array.sizes, seen), array);
  hold(index, temporaries_.back());
}

void BodyRun::read_zeros(int index, Sizes sizes, const ScalarInfo& seen) {
  clear(runtime_, temporaries_.emplace_back(runtime_, sizes, seen));
  hold(index, temporaries_.back());
}

void BodyRun::read_sizes(int index, Sizes sizes) {
  std::ranges::copy(sizes, body_.tensors[index].size);
}

void BodyRun::write(int index, const Array& array, const ScalarInfo& seen) {
  if (is_ready(array, seen)) {
    clear(runtime_, array);
    return hold(index, array);
  }
  read_zeros(index, array.sizes, seen);
  staged_writes_.emplace_back(array, temporaries_.back());
}

void BodyRun::hold(int index, const Array& array) {
  body_.tensors[index].data = array.data;
  std::ranges::copy(array.strides, body_.tensors[index].stride);
  read_sizes(index, array.sizes);
}

void BodyRun::run(const declared_kernels::Function& function, int loops) {
  function.measure(body_);
  int64_t points = 1;
  for (const int64_t extent : std::span(body_.each, loops)) {
    if (__builtin_mul_overflow(points, std::max<int64_t>(extent, 0), &points)) {
      throw std::length_error("the loops of the kernel are too long");
    }
  }
  if (points > 0 && runtime_.device()) {
    function.launch_body(body_, points, runtime_.device()->queue);
  } else if (points > 0) {
    // A point may be a whole row, so the size of the first input counts too.
    int64_t elements = 1;
    for (const int64_t size : body_.tensors[0].size) elements *= std::max<int64_t>(size, 1);
    runtime_.share(points, {std::max(points, elements), kBytesPerPoint},
                   [&](int64_t first, int64_t last) { function.run_body(body_, first, last); });
  }
  for (const auto& [dst, temporary] : staged_writes_) copy(runtime_, dst, temporary);
}

}  // namespace typedcopy

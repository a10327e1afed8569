#include "engine/declared/body_run.h"

#include <array>
#include <list>
#include <mutex>
#include <stdexcept>

namespace typedcopy {
namespace {

// One point of a body's loops is assumed to cost as much as moving this many bytes.
constexpr int64_t kBytesPerPoint = 16;

bool is_ready(const Array& array, const ScalarInfo& needed) {
  return array.is_empty() ||
         (array.stored == StoredType{&needed} && is_aligned(array.data, needed));
}

}  // namespace

BodyRun::BodyRun(const Runtime& runtime, const declared_kernels::Code& code, const Scalars& scalars)
    : runtime_(runtime), code_(code) {
  body_.scalars = scalars;
}

const ScalarInfo& BodyRun::needed(int index, const ScalarInfo& declared) const {
  return code_.accesses[index] == Access::Whole ? runtime_.computed(declared) : declared;
}

void BodyRun::read(int index, const Array& array, const ScalarInfo& declared) {
  const ScalarInfo& type = needed(index, declared);
  // A tensor of bool may hold any byte, which a C++ bool may not.
  const bool has_raw_bools = type.kind == Kind::Bool && code_.accesses[index] == Access::Whole;
  if (is_ready(array, type) && !has_raw_bools) return hold(index, array);
  copy(runtime_, temporaries_.emplace_back(runtime_, array.sizes, type), array);
  hold(index, temporaries_.back());
}

void BodyRun::read_zeros(int index, Sizes sizes, const ScalarInfo& declared) {
  clear(runtime_, temporaries_.emplace_back(runtime_, sizes, needed(index, declared)));
  hold(index, temporaries_.back());
}

void BodyRun::read_sizes(int index, Sizes sizes) {
  std::ranges::copy(sizes, body_.tensors[index].size);
}

// Only assignments to single elements pass through a journal. Any other body works on a copy.
void BodyRun::update(int index, const Array& array, const ScalarInfo& declared) {
  const ScalarInfo& type = needed(index, declared);
  if (code_.accesses[index] != Access::Whole && is_ready(array, type)) {
    updates_in_place_ = true;
    return hold(index, array);
  }
  copy(runtime_, temporaries_.emplace_back(runtime_, array.sizes, type), array);
  hold(index, temporaries_.back());
  staged_writes_.emplace_back(array, temporaries_.back());
}

void BodyRun::write(int index, const Array& array, const ScalarInfo& declared) {
  if (is_ready(array, needed(index, declared))) {
    outputs_.emplace_back(index, array);
    return hold(index, array);
  }
  read_zeros(index, array.sizes, declared);
  staged_writes_.emplace_back(array, temporaries_.back());
}

void BodyRun::hold(int index, const Array& array) {
  body_.tensors[index].data = array.data;
  std::ranges::copy(array.strides, body_.tensors[index].stride);
  body_.cast_rules[index] = runtime_.cast_rules(array.scalar());
  read_sizes(index, array.sizes);
}

void BodyRun::run(const declared_kernels::Function& function) {
  function.measure(body_);
  int64_t points = 1;
  for (const int64_t extent : std::span(body_.each, code_.loops)) {
    if (__builtin_mul_overflow(points, std::max<int64_t>(extent, 0), &points)) {
      throw std::length_error("the loops of the kernel are too long");
    }
  }
  for (const auto& [index, array] : outputs_) {
    const bool is_covered = code_.accesses[index] == Access::EachPoint &&
                            std::ranges::equal(array.sizes, std::span(body_.each, code_.loops));
    if (!is_covered) clear(runtime_, array);
  }
  if (points > 0 && runtime_.device()) {
    function.launch_body(body_, points, runtime_.device()->queue);
  } else if (points > 0) {
    run_on_host(function, points);
  }
  for (const auto& [dst, temporary] : staged_writes_) copy(runtime_, dst, temporary);
}

void BodyRun::run_on_host(const declared_kernels::Function& function, int64_t points) const {
  std::mutex mutex;
  std::list<std::array<Journal, kMaxInputs>> journals;  // a set for each range of points
  const auto new_journals = [&] {
    const std::lock_guard lock(mutex);
    return journals.emplace_front().data();
  };
  // A point may be a whole row, so the size of the first input counts too.
  int64_t elements = 1;
  for (const int64_t size : body_.tensors[0].size) elements *= std::max<int64_t>(size, 1);
  const Work work{std::max(points, elements), kBytesPerPoint};
  if (function.rehearse_body) {
    runtime_.share(points, work, [&](int64_t first, int64_t last) {
      function.rehearse_body(body_, first, last, nullptr);
    });
  }
  try {
    runtime_.share(points, work, [&](int64_t first, int64_t last) {
      function.run_body(body_, first, last, updates_in_place_ ? new_journals() : nullptr);
    });
  } catch (...) {
    for (auto& of_range : journals) std::ranges::for_each(of_range, &Journal::undo);
    throw;
  }
}

}  // namespace typedcopy

#include "test_runtime.h"

#include <cstring>
#include <stdexcept>

#include "tensor.h"

namespace typedcopy::checks {

TestRuntime::TestRuntime(const cpu::Machine& machine, bool trusts_all)
    : machine_(machine),
      distrusted_(trusts_all ? nullptr : &random_scalar()),
      cast_rules_(scalars().size()) {
  std::ranges::generate(cast_rules_, random_cast_rules);
  if (one_in(3)) machine_.cache_bytes = 0;
}

const ScalarInfo& TestRuntime::find_scalar(Kind kind, int width, bool is_signed) const {
  return checks::find_scalar(kind, width, is_signed);
}

bool TestRuntime::trusts(const ScalarInfo& dst, const ScalarInfo& src) const {
  return &dst != distrusted_ && &src != distrusted_;
}

void TestRuntime::copy_elsewhere(const Array& dst, const Array& src) const {
  has_copied_elsewhere_ = true;
  for_each_index(dst.sizes, [&](const Index& index) {
    Value::load(address(src, index), src.stored)
        .store(address(dst, index), dst.stored, cast_rules(dst.scalar()));
  });
}

// The allocation has no byte to spare, so that a sanitizer sees an overrun. It is not filled with
// zeros, which would hide a missing `clear`.
Memory TestRuntime::allocate(int64_t bytes) const {
  Memory memory(new char[bytes], std::default_delete<char[]>());
  std::memset(memory.get(), 0x4b, bytes);
  return memory;
}

void TestRuntime::download(void*, const char*, int64_t) const {
  throw std::logic_error("the host has nothing to download");
}

// Runs random ranges in a random order on one thread, so that a failure is the same every time.
void TestRuntime::in_parallel(int64_t tasks, int64_t least, const Tasks& run) const {
  Shape cuts{0};
  while (tasks - cuts.back() >= 2 * least) {
    cuts.push_back(cuts.back() + least + below(tasks - cuts.back() - 2 * least + 1));
  }
  cuts.push_back(tasks);
  for (const int64_t i : random_order(cuts.size() - 1)) run(cuts[i], cuts[i + 1]);
}

}  // namespace typedcopy::checks

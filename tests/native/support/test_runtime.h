// A seeded host Runtime that uses all the freedom that engine/core/runtime.h allows.
#pragma once

#include "engine/core/runtime.h"
#include "samples.h"

namespace typedcopy::checks {

class TestRuntime final : public Runtime {
 public:
  // Unless `trusts_all`, it picks one type at random, and trusts no cast to or from that type.
  explicit TestRuntime(const cpu::Machine& machine, bool trusts_all = !one_in(3));

  const cpu::Machine& machine() const override { return machine_; }
  const Device* device() const override { return nullptr; }
  const ScalarInfo& find_scalar(Kind kind, int width, bool is_signed) const override;
  TorchCastRules cast_rules(const ScalarInfo& dst) const override { return cast_rules_[dst.id]; }
  bool trusts(const ScalarInfo& dst, const ScalarInfo& src) const override;
  void copy_elsewhere(const Array& dst, const Array& src) const override;
  Memory allocate(int64_t bytes) const override;
  void download(void* dst, const char* src, int64_t bytes) const override;
  int threads() const override { return threads_; }
  void in_parallel(int64_t tasks, int64_t least, const Tasks& run) const override;

  bool has_copied_elsewhere() const { return has_copied_elsewhere_; }

 private:
  cpu::Machine machine_;  // now and then without a cache, so that every result is streamed
  const ScalarInfo* const distrusted_;
  const int threads_ = 1 + below(2);
  std::vector<TorchCastRules> cast_rules_;
  mutable bool has_copied_elsewhere_ = false;
};

}  // namespace typedcopy::checks

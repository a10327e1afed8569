#include "torch/core/devices.h"

#include <c10/core/StreamGuard.h>
#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>

#include "engine/cpu/float_mode.h"
#include "engine/self_check/self_check.h"
#include "torch/core/torch_runtime.h"

namespace typedcopy {
namespace {

using Check = c10::function_ref<void(self_check::Trials&)>;

Libraries* device_libraries;
PassFile* find_pass_file;

// What is wrong with each subject on each device that it was checked on, or "" if nothing is.
class Verdicts {
 public:
  const std::string* find(const void* subject, c10::DeviceIndex device) {
    const std::lock_guard lock(mutex_);
    const auto found = known_.find({subject, device});
    return found == known_.end() ? nullptr : &found->second;
  }

  const std::string& add(const void* subject, c10::DeviceIndex device, std::string problem) {
    const std::lock_guard lock(mutex_);
    return known_.try_emplace({subject, device}, std::move(problem)).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<const void*, c10::DeviceIndex>, std::string> known_;
};

Verdicts& verdicts = *new Verdicts;

// Our kernels are compared with our kernels, even where a newer torch casts otherwise.
class CheckingRuntime final : public TorchRuntime {
 public:
  using TorchRuntime::TorchRuntime;
  bool trusts(const ScalarInfo&, const ScalarInfo&) const override { return true; }
  int threads() const override { return 1; }
};

// The trials run on a stream of their own, so that they wait for none of the user's work.
void run_trials(c10::Device device, const device::Primitives& primitives, Check check) {
  TORCH_CHECK(!Port(device, primitives).is_capturing(),
              "typedcopy checks its kernels on a device before their first use, which it cannot do "
              "while a graph is captured; make the same call once before the capture");
  const c10::StreamGuard side(c10::impl::VirtualGuardImpl(device.type()).getNewStream(device));
  const CheckingRuntime on_host, on_device(device, primitives);
  self_check::Trials trials(on_host, on_device, kTable.scalars);
  cpu::FloatMode::standard().apply_to([&] { check(trials); });  // a device flushes no subnormal
}

// Returns what is wrong, or "". Two threads may both do this for one subject, which does no harm.
std::string check_unless_recorded(c10::Device device, const device::Primitives& primitives,
                                  const void* subject, const char* name, Check check) {
  Dl_info library;
  dladdr(subject, &library);
  const std::filesystem::path record =
      *find_pass_file ? (*find_pass_file)(library.dli_fname, name, device) : "";
  std::error_code ignored;  // without a record, the next process checks again
  if (std::filesystem::exists(record, ignored)) return "";
  try {
    run_trials(device, primitives, check);
  } catch (const self_check::Mismatch& mismatch) {
    return c10::str("its check of ", device, " failed: ", mismatch.what());
  }
  std::filesystem::create_directories(record.parent_path(), ignored);
  std::ofstream(record) << library.dli_fname << '\n';
  return "";
}

c10::Device with_index(c10::Device device) {
  return device.has_index() ? device : c10::impl::VirtualGuardImpl(device.type()).getDevice();
}

}  // namespace

void initialize_devices(Locator locate, PassFile pass_file) {
  device_libraries = new Libraries(std::move(locate), device::kEntryPoint);
  find_pass_file = new PassFile(std::move(pass_file));
}

const device::Primitives* find_primitives(Backend backend, c10::Device device) {
  const auto* const primitives =
      static_cast<const device::Primitives*>(device_libraries->find(backend));
  if (!primitives) return nullptr;
  device = with_index(device);
  if (const std::string* problem = verdicts.find(primitives, device.index()))
    return problem->empty() ? primitives : nullptr;

  const c10::DeviceGuard guard(device);
  std::string problem;
  try {
    primitives->check();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  if (problem.empty())
    problem =
        check_unless_recorded(device, *primitives, primitives, "", self_check::check_primitives);
  if (verdicts.add(primitives, device.index(), problem).empty()) return primitives;
  device_libraries->report(backend, problem.c_str());
  return nullptr;
}

void require_pass(Backend backend, c10::Device device, const void* subject, const char* name,
                  Check check) {
  const std::string* problem = verdicts.find(subject, device.index());
  if (!problem) {
    const device::Primitives& primitives = Port::require(backend, device);
    problem = &verdicts.add(subject, device.index(),
                            check_unless_recorded(device, primitives, subject, name, check));
  }
  TORCH_CHECK(problem->empty(), "typedcopy does not run ", name, ", as ", *problem);
}

}  // namespace typedcopy

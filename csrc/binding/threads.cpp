#include "binding/threads.h"

#include <ATen/Parallel.h>
#include <pthread.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "cpu/float_mode.h"

namespace typedcopy {
namespace {

// Linux marks a process that has forked and not run a new program since. In its status, the flags
// are the seventh field after the name.
bool was_forked_before_loading() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  for (int i = 0; i < 6; ++i) fields >> status;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

bool is_forked = was_forked_before_loading();
[[maybe_unused]] const int watches_forks = pthread_atfork({}, {}, [] { is_forked = true; });

}  // namespace

// OpenMP keeps workers for each thread that has used any. A fork leaves those behind, and the
// thread that forked, now the main one, would wait for them for ever.
int usable_threads() { return is_forked && gettid() == getpid() ? 1 : at::get_num_threads(); }

void in_parallel(int64_t tasks, int64_t least, Tasks run) {
  if (usable_threads() == 1) return run(0, tasks);
  const cpu::FloatMode mode;
  at::parallel_for(0, tasks, least,
                   [&](int64_t first, int64_t last) { mode.apply_to([&] { run(first, last); }); });
}

}  // namespace typedcopy

// What a body kernel overwrote in an updated tensor, so that a call which fails can put it back.
#pragma once

#include <cstring>
#include <memory>
#include <vector>

namespace typedcopy {

// A journal serves one thread and one tensor.
class Journal {
 public:
  // Call this ahead of each write.
  template <class T>
  void keep(T* element) {
    char* const at = reinterpret_cast<char*>(element);
    if (at + sizeof(T) == run_end_) return;  // it was just kept
    if (at != run_end_ || next_ == page_end_) [[unlikely]]
      start_run(at);
    std::memcpy(next_, at, sizeof(T));
    next_ += sizeof(T);
    run_end_ = at + sizeof(T);
  }

  // Goes backwards, so that an element which was written twice gets its first value.
  void undo() {
    end_run();
    for (auto run = runs_.rbegin(); run != runs_.rend(); ++run)
      std::memcpy(run->at, run->old, run->bytes);
  }

 private:
  static constexpr int kPageBytes = 1 << 15;  // a multiple of every element's size

  // Adjacent elements that were written one after another.
  struct Run {
    char* at;
    const char* old;
    size_t bytes;
  };

  void end_run() {
    if (!runs_.empty()) runs_.back().bytes = next_ - runs_.back().old;
  }

  [[gnu::noinline]] void start_run(char* at) {
    end_run();
    char* start = next_;
    if (next_ == page_end_) start = pages_.emplace_back(new char[kPageBytes]).get();
    runs_.push_back({at, start, 0});
    if (next_ == page_end_) page_end_ = start + kPageBytes;
    next_ = start;
  }

  char *run_end_ = nullptr, *next_ = nullptr, *page_end_ = nullptr;
  std::vector<Run> runs_;
  std::vector<std::unique_ptr<char[]>> pages_;
};

}  // namespace typedcopy

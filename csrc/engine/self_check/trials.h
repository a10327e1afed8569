// Runs the same work on the CPU and on a device, on invented values, and compares all the memory.
#pragma once

#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "engine/core/runtime.h"

namespace typedcopy::self_check {

struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

enum class Values {
  Mixed,   // ordinary ones, on which kernels take their fast paths, and then hard ones
  Coarse,  // small and positive, with few digits, so that a sum is exact in any order
};

enum class Agreement {
  Exact,   // the same bits, except that a NaN may be any NaN
  Mostly,  // most elements are within 2%, since a device's library functions round otherwise
};

// One array of a trial.
struct Sample {
  StoredType stored;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides = {};  // contiguous if there are none
  int64_t offset = 0;                 // in elements, from an aligned address
  Values values = Values::Mixed;
};

class Trials {
 public:
  using Work = std::function<void(const Runtime&, std::span<const Array>)>;

  Trials(const Runtime& host, const Runtime& device, std::span<const ScalarInfo> scalars)
      : scalars(scalars), host_(host), device_(device) {}

  // Throws a Mismatch that names `what`. Work that throws on the CPU is left out, since on a GPU
  // it would trap.
  void run(const std::string& what, const std::vector<Sample>& samples, const Work& work,
           Agreement agreement = Agreement::Exact);

  // The declared type with that name in torch, or null.
  const ScalarInfo* find(std::string_view dtype) const;

  const std::span<const ScalarInfo> scalars;

 private:
  void fill(char* data, int64_t count, const Sample& sample);

  const Runtime &host_, &device_;
  std::vector<std::vector<char>> hard_values_{scalars.size()};  // by id, made at first use
  std::mt19937_64 random_;
};

}  // namespace typedcopy::self_check

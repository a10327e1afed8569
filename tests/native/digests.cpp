// Prints a digest of the results of each cast and fused cast, on the widest instruction set. They
// must be the same on every processor: tools/check_arm compares x86-64's with aarch64's.
#include <cstdio>
#include <cstdlib>

#include "checks.h"
#include "engine/cpu/copy/run.h"
#include "engine/map/convert.h"
#include "engine/map/quantize.h"
#include "scalar/hard_values.h"
#include "support/tensor.h"
#include "support/test_runtime.h"

namespace typedcopy::checks {
namespace {

// The digest is FNV-1a.
void print(const char* what, const ScalarInfo& to, const ScalarInfo& from, const Bytes& results) {
  uint64_t digest = 0xcbf29ce484222325;
  for (const uint8_t byte : results) digest = (digest ^ byte) * 0x100000001b3;
  std::printf("%s %s from %s: %016jx\n", what, to.name, from.name, uintmax_t{digest});
}

// The inputs are padded to a multiple of 128 elements.
Bytes inputs(const ScalarInfo& scalar) {
  Bytes bytes = scalar.width == 2 ? every_short() : values(scalar, 4096);
  for (const char byte : hard_values(scalar, scalars())) bytes.push_back(byte);
  bytes.resize(ceil_div(bytes.size(), 128 * scalar.width) * 128 * scalar.width);
  return bytes;
}

void print_casts(const cpu::Machine& machine, const ScalarInfo& to, const ScalarInfo& from,
                 const Bytes& src) {
  const int64_t count = src.size() / from.width;
  Bytes results(2 * count * to.width);
  for (const bool on : {false, true}) {
    const int64_t offset = on ? count * to.width : 0;
    cpu::run_short(machine, &results[offset], src.data(), count, {{&to}, {&from}, {on, on, on}});
  }
  print("cast", to, from, results);
}

// The scales are finite and not 0, since a NaN that arithmetic makes has the processor's own sign.
void print_fused(const Runtime& runtime, const ScalarInfo& to, const ScalarInfo& from, Bytes& src) {
  const int64_t count = src.size() / from.width;
  const int64_t length = 32, blocks = count / length;
  const int64_t one = 1;
  std::vector<float> factors(blocks);
  for (float& factor : factors) factor = (1 + below(9999)) / 777.f;
  Bytes results(count * to.width);
  const auto row = [&](void* data, const ScalarInfo& scalar, const int64_t& size) {
    return Array{static_cast<char*>(data), {&scalar}, {&size, 1}, {&one, 1}};
  };
  const Array dst = row(results.data(), to, count);
  const Array x = row(src.data(), from, count);
  const Array scales = row(factors.data(), scalar_for<float>(), blocks);

  convert(runtime, {.to = to, .from = from, .is_affine = true, .overflow = Overflow::Saturate}, dst,
          {.src = x, .scale = {.number = std::complex(0.37)}, .bias = {.number = int64_t{3}}});
  print("convert", to, from, results);
  if (from.width == 1) {
    dequantize(runtime, {&length, 1}, dst, x, {.array = scales}, /*widen=*/false);
    print("dequantize", to, from, results);
  }
  if (to.width == 1 && to.range.is_signed) {
    quantize(runtime, {{&length, 1}, /*finds_scales=*/false}, dst, scales, x);
    print("quantize", to, from, results);
  }
}

}  // namespace

bool fail(const char*, ...) { std::abort(); }  // nothing here has an expectation

}  // namespace typedcopy::checks

int main() {
  using namespace typedcopy;
  using namespace checks;
  const cpu::Machine machine = cpu::detect_machine("");
  std::printf("%s\n", machine.isa);
  for (const ScalarInfo& from : scalars()) {
    Bytes src = inputs(from);
    for (const ScalarInfo& to : scalars()) {
      if (reference_for(to, from)) print_casts(machine, to, from, src);
      if (is_real(to) && is_real(from)) print_fused(TestRuntime(machine, true), to, from, src);
    }
  }
}

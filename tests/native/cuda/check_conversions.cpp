// Compares the casts that use a GPU's conversion instructions with cast_one, bit for bit and NaN
// included. It runs NVIDIA's host versions of those instructions.
#include <cstdio>
#include <string_view>

#include "engine/cuda/conversions.cuh"
#include "engine/device/core/packet.h"

using namespace typedcopy;
using namespace typedcopy::device;
using format::BFloat16, format::Float32, format::Half;

namespace {

bool takes_all = false;
int pairs = 0, failures = 0;

// A narrow float keeps at most the top 19 bits of a float32. So every pattern of the top 20 bits,
// with three endings, covers each tie and its neighbours.
template <class F, class Visit>
void for_each_value(Visit visit) {
  if (F::bytes < 4 || takes_all) {
    for (uint64_t bits = 0; bits >> F::bits == 0; ++bits) visit(Storage<F>(bits));
    return;
  }
  for (uint32_t top = 0; top < 1 << 20; ++top) {
    for (const uint32_t rest : {0, 1, 0xfff}) visit(Storage<F>(top << 12 | rest));
  }
}

template <class To, class From>
void check(const char* to, const char* from, TorchCastRules cast_rules) {
  const Storage<From> one = cast_one<From, format::Unsigned<8>>(1, {});
  int64_t values = 0, in_hardware = 0, wrong = 0;
  for_each_value<From>([&](Storage<From> value) {
    Packet<From, 2> x{one, one};
    x.at[values++ % 2] = value;
    Packet<To, 2> tried;
    in_hardware += try_cast(x, tried, cast_rules);
    const auto got = cast_packet<To>(x, cast_rules), want = cast_each<To>(x, cast_rules);
    wrong += got.at[0] != want.at[0] || got.at[1] != want.at[1];
  });
  ++pairs;
  if (wrong == 0 && in_hardware > values / 2) return;
  ++failures;
  std::printf("%s to %s: of %ld values, %ld are wrong and %ld were cast in hardware\n", from, to,
              values, wrong, in_hardware);
}

using Fn = E4M3<format::Overflow::AskTorch>;
using Ieee8 = E5M2<format::Overflow::Nonfinite>;

template <class From>
void check_from(const char* from) {
  check<Float32, From>("float32", from, {});
  check<Half, From>("half", from, {});
  check<BFloat16, From>("bfloat16", from, {});
  check<Fn, From>("e4m3", from, {.saturates = false});
  check<Fn, From>("saturating e4m3", from, {.saturates = true});
  check<Ieee8, From>("e5m2", from, {});
  check<format::Signed<8>, From>("int8", from, {});
  check<format::Unsigned<8>, From>("uint8", from, {});
}

}  // namespace

int main(int count, char** arguments) {
  takes_all = count > 1 && std::string_view(arguments[1]) == "--all";
  check_from<Float32>("float32");
  check_from<Half>("half");
  check_from<BFloat16>("bfloat16");
  check_from<Fn>("e4m3");
  check_from<Ieee8>("e5m2");
  check_from<format::Signed<8>>("int8");
  std::printf("%d of %d casts by NVIDIA's conversions have our bits\n", pairs - failures, pairs);
  return failures > 0;
}

// Checks the torch-free half against core/convert.h and a plain loop, bit for bit, NaNs included,
// on every instruction set that the processor has. Needing no torch, it runs under sanitizers,
// cross-compilers and emulators: see tools/check_kernels.py.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "core/convert.h"
#include "cpu/run.h"
#include "scalars.h"

using namespace typedcopy;

namespace {

using Reference = void (*)(char* dst, const char* src, const Conversion& conversion);
using Bytes = std::vector<char>;

std::vector<Scalar> scalars;
std::vector<std::vector<Reference>> references;  // [dst][src]
std::mt19937_64 random_bits(1);

int64_t below(int64_t n) { return random_bits() % n; }

template <class To, class From>
void reference(char* dst, const char* src, const Conversion& conversion) {
  Storage<From> x;
  std::memcpy(&x, src, sizeof x);
  x = with_signs<From>(x, conversion.src.negated, conversion.src.conjugated);
  auto y = convert_one<To, From>(x, conversion.saturate);
  y = with_signs<To>(y, conversion.dst.negated, conversion.dst.conjugated);
  std::memcpy(dst, &y, sizeof y);
}

template <class Dst, class Src>
Reference reference_for() {
  if constexpr (Converts<Dst, Src>) return reference<typename Dst::Format, typename Src::Format>;
  return nullptr;
}

template <class... S>
void enumerate(List<S...>) {
  const auto row = []<class Dst>(Dst) {
    return std::vector<Reference>{reference_for<Dst, S>()...};
  };
  scalars = {describe<S>("", "", false)...};
  references = {row(S{})...};
}

// Every pattern of a short type. For the others, stretches of small numbers, of numbers with few
// bits (which land on ties) and of noise, since a batch picks its way by its worst value.
Bytes values(const Scalar& scalar, int64_t count) {
  const int lane = scalar.kind == Kind::Complex ? scalar.width / 2 : scalar.width;
  Bytes bytes(count * scalar.width);
  for (int64_t i = 0; i < int64_t(bytes.size()) / lane; ++i) {
    uint64_t bits = lane <= 2 ? i * 40503 : random_bits();
    if (const int stretch = i / 256 % 4; lane > 2 && stretch < 3) {
      const int64_t few = below(8193) - 4096;
      const int shift = stretch == 0 ? 0 : below(8 * lane - 12);
      const double real = std::ldexp(few, stretch == 0   ? -below(30)
                                          : stretch == 1 ? shift
                                                         : below(320) - 170);
      bits = scalar.kind == Kind::Integer ? uint64_t(few) << shift
             : lane == 4                  ? __builtin_bit_cast(uint32_t, float(real))
                                          : __builtin_bit_cast(uint64_t, real);
      if (stretch > 0) bits += below(3) - 1;
    }
    std::memcpy(&bytes[i * lane], &bits, lane);
  }
  return bytes;
}

// The buffers are exactly as long as the views, so a sanitizer sees any access past either end.
bool agrees(const cpu::Machine& machine, const Layout& layout, const Conversion& conversion,
            const Bytes& src, std::set<cpu::Step>& steps) {
  const int64_t skew = below(3) ? 0 : below(64);
  Bytes got(skew + layout.extent(&Dim::dst, conversion.dst.width()), 0x5a), want = got;
  const Reference convert = references[conversion.dst.scalar->id][conversion.src.scalar->id];
  for (int64_t i = 0; i < layout.numel(); ++i) {
    int64_t rest = i, to = skew, from = 0;
    for (const Dim& dim : layout) {
      to += rest % dim.size * dim.dst;
      from += rest % dim.size * dim.src;
      rest /= dim.size;
    }
    convert(&want[to], &src[from], conversion);
  }

  const Transfer transfer{got.data() + skew, src.data(), layout, conversion};
  const cpu::Plan plan = cpu::make_plan(machine, transfer);
  const int64_t split = below(plan.tiling.tiles);  // as two threads would
  cpu::run(machine, plan, transfer.dst, transfer.src, split, plan.tiling.tiles);
  if (split > 0) cpu::run(machine, plan, transfer.dst, transfer.src, 0, split);
  for (int i = 0; i < plan.length; ++i) steps.insert(plan.stages[i].step);

  if (got == want) return true;
  std::printf("%s: scalar %d <- %d differs at byte %td; %s\n", machine.isa,
              conversion.dst.scalar->id, conversion.src.scalar->id,
              std::ranges::mismatch(got, want).in1 - got.begin() - skew,
              cpu::describe(plan).c_str());
  return false;
}

std::vector<int64_t> random_strides(const std::vector<int64_t>& sizes, int width, bool repeats) {
  std::vector<int> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random_bits);
  std::vector<int64_t> strides(sizes.size());
  int64_t extent = width;
  for (const int i : order) {
    if (repeats && below(8) == 0) continue;
    strides[i] = extent * (below(7) || extent > (1 << 18) ? 1 : 2 + below(4));
    extent = strides[i] * (sizes[i] + (below(5) == 0));
  }
  return strides;
}

Element random_element(const Scalar& scalar) {
  return {&scalar, scalar.negatable && below(8) == 0,
          scalar.kind == Kind::Complex && below(4) == 0};
}

bool random_copy_agrees(cpu::Machine machine, std::set<cpu::Step>& steps) {
  constexpr int64_t kSizes[] = {2,  2,  3,  3,  4,  5,   7,   8,   9,   12,  15,  16,   17,   31,
                                32, 33, 64, 65, 70, 127, 128, 130, 256, 300, 520, 1024, 1100, 9000};
  std::vector<int64_t> sizes;
  for (int64_t rank = 1 + below(2) + below(4), numel = 1; rank > 0; --rank) {
    const int64_t size = kSizes[below(std::size(kSizes))];
    if (numel * size <= 150'000) numel *= sizes.emplace_back(size);
  }
  const Scalar &src = scalars[below(scalars.size())], &other = scalars[below(scalars.size())];
  const Scalar& dst = below(3) && references[other.id][src.id] ? other : src;
  const auto to = random_strides(sizes, dst.width, false),
             from = random_strides(sizes, src.width, true);
  Layout layout;
  for (size_t i = 0; i < sizes.size(); ++i) layout.push({sizes[i], to[i], from[i]});
  if (below(2)) machine.cache_bytes = 0;  // plan as for a large copy
  return agrees(machine, layout, {random_element(dst), random_element(src), below(2) == 0},
                values(src, layout.extent(&Dim::src, src.width) / src.width), steps);
}

}  // namespace

int main(int argc, char** argv) {
  const int copies = argc > 1 ? std::atoi(argv[1]) : 2000;
  enumerate(declared::Scalars{});
  int failures = 0, sets = 0;
  for (const std::string isa : {"avx512", "avx2", "baseline"}) {
    const cpu::Machine machine = cpu::detect_machine(isa);
    if (machine.isa != isa || (argc > 2 && isa != argv[2])) continue;
    std::set<cpu::Step> steps;
    int pairs = 0;
    ++sets;
    for (const Scalar& src : scalars) {
      const int64_t count = src.width == 1 ? 300 : 65536;
      const Bytes input = values(src, count);
      for (const Scalar& dst : scalars) {
        if (!references[dst.id][src.id]) continue;
        Layout run;
        run.push({count, dst.width, src.width});
        for (int saturate = 0; saturate <= (dst.overflow == format::Overflow::AskTorch);
             ++saturate) {
          failures += !agrees(machine, run, {{&dst}, {&src}, saturate == 1}, input, steps);
        }
        ++pairs;
      }
    }
    for (int i = 0; i < copies; ++i) failures += !random_copy_agrees(machine, steps);
    std::printf("%s: %d pairs, %d random layouts, %zu of %d kinds of stage, %d failures so far\n",
                machine.isa, pairs, copies, steps.size(), int(cpu::Step::Scatter) + 1, failures);
  }
  if (sets == 0) std::printf("this processor lacks %s\n", argv[2]);
  return failures != 0 || sets == 0;
}

// Checks the torch-free half against formats/cast.h and a plain loop, bit for bit, NaNs included,
// on every instruction set that the processor has. Needing no torch, it runs under sanitizers,
// cross-compilers and emulators: see tools/check_kernels.py.
#include "check_arithmetic.h"

using namespace typedcopy;

namespace {

// The buffers are exactly as long as the views, so a sanitizer sees any access past either end.
bool agrees(const cpu::Machine& machine, const Layout& layout, const Cast& cast, const Bytes& src,
            std::set<cpu::Step>& steps) {
  const int64_t skew = below(3) ? 0 : below(64);
  Bytes got(skew + layout.extent(&Dim::dst, cast.dst.width()), 0x5a), want = got;
  const Reference convert = references[cast.dst.scalar->id][cast.src.scalar->id];
  for (int64_t i = 0; i < layout.numel(); ++i) {
    int64_t rest = i, to = skew, from = 0;
    for (const Dim& dim : layout) {
      to += rest % dim.size * dim.dst;
      from += rest % dim.size * dim.src;
      rest /= dim.size;
    }
    convert(&want[to], &src[from], cast);
  }

  const Transfer transfer{got.data() + skew, src.data(), layout, cast};
  const cpu::Plan plan = cpu::make_plan(machine, transfer);
  const int64_t split = below(plan.tiling.tiles);  // as two threads would
  cpu::run(machine, plan, transfer.dst, transfer.src, split, plan.tiling.tiles);
  if (split > 0) cpu::run(machine, plan, transfer.dst, transfer.src, 0, split);
  for (int i = 0; i < plan.length; ++i) steps.insert(plan.stages[i].step);

  if (got == want) return true;
  std::printf("%s: scalar %d <- %d differs at byte %td; %s\n", machine.isa, cast.dst.scalar->id,
              cast.src.scalar->id, std::ranges::mismatch(got, want).in1 - got.begin() - skew,
              cpu::describe(plan).c_str());
  return false;
}

bool random_copy_agrees(cpu::Machine machine, std::set<cpu::Step>& steps) {
  const std::vector<int64_t> sizes = random_sizes(150'000);
  const ScalarInfo &src = scalars[below(scalars.size())], &other = scalars[below(scalars.size())];
  const ScalarInfo& dst = below(3) && references[other.id][src.id] ? other : src;
  const auto to = random_strides(sizes, dst.width, false),
             from = random_strides(sizes, src.width, true);
  Layout layout;
  for (size_t i = 0; i < sizes.size(); ++i) layout.push({sizes[i], to[i], from[i]});
  if (below(2)) machine.cache_bytes = 0;  // plan as for a large copy
  return agrees(machine, layout, {random_element(dst), random_element(src), random_habits()},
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
    for (const ScalarInfo& src : scalars) {
      const int64_t count = src.width == 1 ? 300 : 65536;
      const Bytes input = values(src, count);
      for (const ScalarInfo& dst : scalars) {
        if (!references[dst.id][src.id]) continue;
        Layout run;
        run.push({count, dst.width, src.width});
        for (const bool on : {false, true}) {
          failures += !agrees(machine, run, {{&dst}, {&src}, {on, on, on}}, input, steps);
        }
        ++pairs;
      }
    }
    for (int i = 0; i < copies; ++i) failures += !random_copy_agrees(machine, steps);
    failures += arithmetic_failures(machine, copies);
    std::printf(
        "%s: %d pairs, %d random copies and as many maps or folds, %zu of %d kinds of stage, %d "
        "failures so far\n",
        machine.isa, pairs, copies, steps.size(), int(cpu::Step::Scatter) + 1, failures);
  }
  if (sets == 0) std::printf("this processor lacks %s\n", argv[2]);
  return failures != 0 || sets == 0;
}

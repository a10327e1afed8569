#include "engine/self_check/self_check.h"

#include <cstring>

#include "engine/blocks/calls.h"
#include "engine/declared/element_run.h"
#include "engine/map/execute.h"
#include "engine/map/mapping.h"
#include "engine/map/quantize.h"
#include "engine/map/sum.h"
#include "scalar/rules.h"

namespace typedcopy::self_check {
namespace {

using Arrays = std::span<const Array>;

// A map of these sizes takes packets of 8, 4 and 1 elements, if its types allow.
constexpr int64_t kMapSizes[] = {2048, 2044, 2047};
constexpr const char* kValueDtypes[] = {"float32", "bfloat16", "float16"};

StoredType with_lazy_signs(const ScalarInfo& scalar) {
  return {&scalar, scalar.negatable, scalar.kind == Kind::Complex};
}

void check_copies(Trials& trials, const ScalarInfo& to, StoredType src) {
  const ScalarInfo& from = *src.scalar;
  const std::string what = std::string("a copy from ") + from.name + " to " + to.name;
  const auto run = [&](const Sample& dst, const Sample& src) {
    trials.run(what, {dst, src}, [](const Runtime& r, Arrays x) { copy(r, x[0], x[1]); });
  };
  const StoredType dst{&to}, lazy = with_lazy_signs(from);
  run({dst, {4099}}, {src, {4099}});               // contiguous
  run({dst, {8, 64}}, {src, {8, 64}, {80, 1}});    // rows
  run({dst, {512}}, {src, {512}, {2}});            // strided, in packets
  run({dst, {255}}, {lazy, {255}, {2}});           // and not
  run({dst, {255}, {3}}, {src, {255}, {2}});       // and into gaps
  run({dst, {20, 36}}, {src, {20, 36}, {1, 20}});  // a transpose, in packets
  run({dst, {17, 19}}, {src, {17, 19}, {1, 17}});  // and not
  run({dst, {3, 256}}, {src, {3, 256}, {1, 3}});   // channels
  run({dst, {20, 3}, {1, 1}}, {src, {20, 3}});     // a dst that repeats memory
  const auto as_batch = [](const Runtime& runtime, Arrays x) {
    const auto* const device = runtime.device();
    if (!device) return copy(runtime, x[0], x[1]);
    const device::Run only{x[0].data, x[1].data, x[0].sizes[0]};
    const Cast cast{x[0].stored, x[1].stored, runtime.cast_rules(x[0].scalar())};
    device->primitives.copy_runs({&only, 1}, cast, device->queue);
  };
  trials.run(what, {{dst, {700}, {}, 3}, {src, {700}, {}, 1}}, as_batch);
}

// The declared type that a function sees as T. With `is_narrow`, 16 bits stand in for a float32.
template <class T>
const ScalarInfo* stored_for(const Trials& trials, bool is_narrow) {
  if (std::is_same_v<T, double>) return trials.find("float64");
  if (std::is_same_v<T, int64_t>) return trials.find("int64");
  if (std::is_same_v<T, uint64_t>) return trials.find("uint64");
  if (std::is_same_v<T, uint8_t>) return trials.find("uint8");
  if (!is_narrow) return trials.find("float32");
  const ScalarInfo* const bfloat16 = trials.find("bfloat16");
  return bfloat16 ? bfloat16 : trials.find("float16");
}

template <class Function, class... In>
void check_fused(Trials& trials, List<In...>, bool saturates = true) {
  using Result = typename Signature<Function>::Result;
  constexpr bool kTakesNoise = (std::is_same_v<In, Noise> || ...);
  const ScalarInfo* const seen[] = {stored_for<Result>(trials, false),
                                    stored_for<In>(trials, false)...};
  // The rule is that of any type which the function's values must be clamped and rounded to.
  constexpr bool kHasOnlyIntegers = std::is_integral_v<Result> && (std::is_integral_v<In> && ...);
  const ScalarInfo* const grid =
      kHasOnlyIntegers ? trials.find("uint8") : stored_for<float>(trials, /*is_narrow=*/true);
  if (!grid) return;
  const auto work = [&](const Runtime& runtime, Arrays x) {
    Mapping map(runtime, x[0], *seen[0]);
    for (size_t k = 1; k < x.size(); ++k) map.add(x[k], *seen[k]);
    if (kTakesNoise) map.add_noise(1);
    run_fused<Function>(runtime, map, rounding_rule(*grid, saturates));
  };
  for (const int64_t size : kMapSizes) {
    const bool is_narrow = size == kMapSizes[0];
    std::vector<Sample> samples{{{stored_for<Result>(trials, is_narrow)}, {size}},
                                {{stored_for<In>(trials, is_narrow)}, {size}}...};
    if (kTakesNoise) samples.pop_back();
    for (size_t k = 0; k < samples.size(); ++k) {
      if (!seen[k] || !samples[k].stored.scalar) return;
    }
    trials.run("a fused cast", samples, work);
  }
}

template <class... Function>
void check_all_fused(Trials& trials, List<Function...>) {
  (check_fused<Function>(trials, typename Signature<Function>::Inputs{}), ...);
}

void check_quantize(Trials& trials, const ScalarInfo& from, const ScalarInfo& codes) {
  const ScalarInfo* const scale = trials.find("float32");
  if (!scale) return;
  for (const auto seed : {std::optional<uint64_t>(), std::optional<uint64_t>(1)}) {
    trials.run(std::string("quantize from ") + from.name + " to " + codes.name,
               {{{&codes}, {32, 64}}, {{scale}, {32, 1}}, {{&from}, {32, 64}}},
               [&](const Runtime& runtime, Arrays x) {
                 const int64_t rows[] = {1, kWholeDimension};
                 quantize(runtime, {.lengths = rows, .seed = seed}, x[0], x[1], x[2]);
               });
  }
}

void check_folds(Trials& trials, const ScalarInfo& from) {
  const bool is_double = alignment_of(from) == 8;
  const ScalarInfo* const real = trials.find(is_double ? "float64" : "float32");
  const ScalarInfo* const complex = trials.find(is_double ? "complex128" : "complex64");
  const ScalarInfo* const held = from.kind == Kind::Complex ? complex : real;
  if (!held || from.kind == Kind::Opaque) return;
  const auto add_up = [](const Runtime& runtime, Arrays x) { sum(runtime, x[0], x[1]); };
  const auto find_amax = [&](const Runtime& runtime, Arrays x) {
    Mapping map(runtime, x[1].sizes, x[0], *held);
    map.add(x[1], *held);
    run_fold(runtime, Fold::Amax, map);
  };
  for (const int64_t length : {256, 101}) {
    const Sample dst{{held}, {8, 1}};
    if (from.kind == Kind::Float || from.kind == Kind::Complex) {
      const Sample src{.stored = {&from}, .sizes = {8, length}, .values = Values::Coarse};
      trials.run(std::string("a sum of ") + from.name, {dst, src}, add_up);
    }
    if (from.kind != Kind::Complex) {
      const Sample src{{&from}, {8, length}};
      trials.run(std::string("the largest magnitude of ") + from.name, {dst, src}, find_amax);
    }
  }
}

void check_encoding(Trials& trials, const blocks::Codec& on_host, const blocks::Codec& on_device,
                    const ScalarInfo& value, const blocks::Encoding& how) {
  const ScalarInfo* const codes = trials.find(on_host.code_dtype);
  const ScalarInfo* const scale = on_host.scale_dtype ? trials.find(on_host.scale_dtype) : &value;
  const ScalarInfo* const global = trials.find("float32");
  if (!codes || !scale || !global) return;
  enum { kSrc, kRestored, kCodes, kScales, kZeroPoints, kGlobalScale };
  const int64_t count = std::max<int64_t>(4096 / how.length, 2);
  const int64_t size = count * how.length;
  const std::vector<Sample> samples{{{&value}, {size}},
                                    {{&value}, {size}},
                                    {{codes}, {size / on_host.traits.per_byte}},
                                    {{scale}, {count}},
                                    {{codes}, {count}},
                                    {.stored = {global}, .sizes = {}, .values = Values::Coarse}};
  const std::string what = std::string(on_host.name) + " with " + value.name;
  trials.run(what, samples, [&](const Runtime& runtime, Arrays x) {
    const blocks::Codec& codec = runtime.device() ? on_device : on_host;
    blocks::Encoded encoded{x[kCodes], x[kScales]};
    if (codec.traits.has_zero_points) encoded.zero_points = x[kZeroPoints];
    if (codec.traits.has_global_scale) encoded.global_scale = x[kGlobalScale];
    blocks::quantize(runtime, codec, how, encoded, x[kSrc]);
    blocks::dequantize(runtime, codec, x[kRestored], encoded);
  });
}

// The declared types of the operands of one piece of an element kernel's code. A type that this
// torch lacks is null.
struct Operands {
  std::vector<const ScalarInfo*> outputs, inputs, scalars;

  template <class Test>
  bool any(Test test) const {
    return std::ranges::any_of(outputs, test) || std::ranges::any_of(inputs, test) ||
           std::ranges::any_of(scalars, test);
  }
};

void check_code(Trials& trials, const std::string& what, bool is_arithmetic,
                const declared_kernels::Function& on_host,
                const declared_kernels::Function& on_device, const Operands& operands,
                std::optional<uint64_t> seed = {}) {
  if (operands.any(std::logical_not())) return;
  // C++ leaves much of the arithmetic of integers undefined for hard values.
  const bool is_exact = is_arithmetic && !operands.any([](const ScalarInfo* scalar) {
    return scalar->kind == Kind::Integer;
  });
  const auto work = [&](const Runtime& runtime, Arrays x) {
    ElementRun run(runtime, x[0].sizes);
    for (size_t i = 0; i < operands.outputs.size(); ++i) run.write(x[i], *operands.outputs[i]);
    for (const Array& input : x.subspan(operands.outputs.size())) run.read({input}, input.scalar());
    Scalars scalars{};
    for (size_t i = 0; i < operands.scalars.size(); ++i)
      scalars.set(constant_of(int64_t{2}, runtime.computed(*operands.scalars[i])), i);
    run.run(runtime.device() ? on_device : on_host, scalars, seed);
  };
  const Values values = is_exact ? Values::Mixed : Values::Coarse;
  const ScalarInfo* const narrow = trials.find("bfloat16");
  for (const int64_t size : kMapSizes) {
    std::vector<Sample> samples;
    for (const ScalarInfo* output : operands.outputs) {
      // A float32 or a double is rounded at random only if it is stored in fewer bits.
      const bool is_narrowed = seed && narrow && output->kind == narrow->kind && output->width >= 4;
      samples.push_back({{is_narrowed ? narrow : output}, {size}});
    }
    for (const ScalarInfo* input : operands.inputs)
      samples.push_back({{input}, {size}, {}, 0, values});
    trials.run(what, samples, work, is_exact ? Agreement::Exact : Agreement::Mostly);
  }
}

}  // namespace

void check_primitives(Trials& trials) {
  for (const ScalarInfo& from : trials.scalars) {
    for (const ScalarInfo& to : trials.scalars) {
      const bool is_castable = from.kind != Kind::Opaque && to.kind != Kind::Opaque;
      if (is_castable || &to == &from) check_copies(trials, to, {&from});
    }
    if (from.negatable) check_copies(trials, from, with_lazy_signs(from));
    check_folds(trials, from);
  }
  check_all_fused(trials, fused::Functions{});
  using Scale = fused::Scale<float, fused::Round::Later>;
  check_fused<Scale>(trials, Signature<Scale>::Inputs{}, /*saturates=*/false);
  for (const char* dtype : kValueDtypes) {
    const ScalarInfo* const from = trials.find(dtype);
    for (const ScalarInfo& codes : trials.scalars) {
      if (from && codes.width == 1 && codes.range.is_signed) check_quantize(trials, *from, codes);
    }
  }
}

void check_format(Trials& trials, const blocks::Codec& on_host, const blocks::Codec& on_device) {
  std::vector<int64_t> lengths{on_host.traits.length};
  if (on_host.traits.length == 0) lengths = {128, 48, 6};  // pairs of pieces, pieces, and neither
  for (const char* dtype : kValueDtypes) {
    const ScalarInfo* const value = trials.find(dtype);
    if (!value) continue;
    for (const int64_t length : lengths) {
      check_encoding(trials, on_host, on_device, *value, {.length = length});
      check_encoding(trials, on_host, on_device, *value, {.length = length, .seed = 1});
      if (on_host.can_search)
        check_encoding(trials, on_host, on_device, *value, {.length = length, .searches = true});
    }
  }
}

void check_kernel(Trials& trials, const declared_kernels::Description& on_host,
                  const declared_kernels::Description& on_device) {
  if (on_host.has_bodies) return;
  for (size_t type = 0; type < on_host.dtypes.size(); ++type) {
    const ScalarInfo* const declared = trials.find(on_host.dtypes[type]);
    if (!declared) continue;
    const std::string what = std::string("the kernel ") + on_host.name + " for " + declared->name;
    const auto type_of = [&](const declared_kernels::Argument& argument) {
      return argument.dtype ? trials.find(argument.dtype) : declared;
    };
    const auto check = [&](const auto& here, const auto& there, Operands operands,
                           std::optional<uint64_t> seed = {}) {
      if (!here.by_type) return;
      for (const size_t i : here.reads)
        operands.inputs.push_back(i < on_host.inputs.size() ? type_of(on_host.inputs[i])
                                                            : declared);
      std::ranges::transform(on_host.scalars, std::back_inserter(operands.scalars), type_of);
      check_code(trials, what, here.is_arithmetic, here.by_type[type], there.by_type[type],
                 operands, seed);
    };
    Operands forward;
    for (const declared_kernels::Argument& input : on_host.inputs) {
      if (input.is_updated) forward.outputs.push_back(type_of(input));
    }
    forward.outputs.insert(forward.outputs.end(), on_host.outputs.size(), declared);
    check(on_host.forward, on_device.forward, forward);
    const auto is_complex = [](const ScalarInfo* scalar) {
      return scalar && scalar->kind == Kind::Complex;
    };
    if (!forward.any(is_complex)) check(on_host.forward, on_device.forward, forward, /*seed=*/1);
    for (size_t i = 0; i < on_host.backward.size(); ++i)
      check(on_host.backward[i], on_device.backward[i], {{declared}, {}, {}});
  }
}

}  // namespace typedcopy::self_check

#include "torch/table/probe.h"

#include <ATen/ops/copy_native.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cmath>

#include "scalar/range.h"

namespace typedcopy {
namespace {

struct Silence : c10::WarningHandler {
  void process(const c10::Warning&) override {}

  c10::WarningUtils::WarningHandlerGuard handler{this};
  c10::WarningUtils::WarnAlways always;  // or a warning that torch gives only once would be used up
};

// Whether torch casts two values to the same bits.
template <class T>
bool casts_alike(c10::ScalarType dtype, T a, T b) {
  const T values[] = {a, b};
  const auto bits = cast_by_torch(dtype, c10::CppTypeToScalarType<T>::value,
                                  {reinterpret_cast<const char*>(values), sizeof values});
  return bits && std::equal(bits->begin(), bits->begin() + bits->size() / 2,
                            bits->begin() + bits->size() / 2);
}

}  // namespace

std::optional<Bytes> cast_by_torch(c10::ScalarType to, c10::ScalarType from,
                                   std::span<const char> values) {
  const c10::impl::ForceDispatchKeyGuard no_modes({}, {});
  const Silence silence;
  const int64_t count = values.size() / c10::elementSize(from);
  Bytes result(count * c10::elementSize(to));
  try {
    at::Tensor dst = at::from_blob(result.data(), {count}, to);
    at::native::copy_(dst, at::from_blob(const_cast<char*>(values.data()), {count}, from));
  } catch (const c10::Error&) {
    return {};
  }
  return result;
}

TorchCastRules ask_for_cast_rules(const ScalarInfo& scalar, c10::ScalarType dtype) {
  using format::Fact;
  const auto settle = [](Fact fact, auto ask) {
    return fact == Fact::AskTorch ? ask() : fact == Fact::Yes;
  };
  // `almost_tie` lies just below a tie that rounds up, so close that a float32 holds it as the tie.
  const double step = std::ldexp(1, -scalar.range.mantissa_bits);
  const double below = scalar.range.mantissa_bits > 0 ? 1 + step : 1;
  const double almost_tie = below + step / 2 - 0x1p-40;
  const Facts& facts = scalar.facts;
  return {
      .saturates =
          settle(facts.saturates,
                 [&] { return casts_alike<float>(dtype, INFINITY, largest_value(scalar)); }),
      .rounds_once =
          settle(facts.rounds_once, [&] { return casts_alike(dtype, almost_tie, below); }),
      .lowest_to_nearest = settle(facts.lowest_to_nearest,
                                  [&] { return casts_alike(dtype, 0x1.4p-127f, 0x1p-127f); }),
  };
}

}  // namespace typedcopy

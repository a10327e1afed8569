#include "torch/table/audit.h"

#include <cstring>

#include "engine/cpu/copy/run.h"
#include "scalar/hard_values.h"
#include "scalar/range.h"
#include "torch/table/probe.h"
#include "torch/table/registry.h"

namespace typedcopy {
namespace {

// The values that torch reads from these bits of a dtype. A real value has the imaginary part 0.
std::vector<c10::complex<double>> meaning(c10::ScalarType dtype, const Bytes& bits) {
  std::vector<c10::complex<double>> values(bits.size() / c10::elementSize(dtype));
  if (const auto wide = cast_by_torch(c10::kComplexDouble, dtype, bits)) {
    std::memcpy(static_cast<void*>(values.data()), wide->data(), wide->size());
  }
  return values;
}

// Compares our casts with torch's, on the hard values of one source type.
class Trial {
 public:
  Trial(const ScalarInfo& src, c10::ScalarType dtype)
      : src_(src),
        dtype_(dtype),
        bits_(hard_values(src, kTable.scalars)),
        values_(meaning(dtype, bits_)) {}

  // Only results that torch defines are compared, so a pair that torch cannot cast agrees.
  bool agrees(const ScalarInfo& dst, c10::ScalarType dtype) const {
    const auto theirs = cast_by_torch(dtype, dtype_, bits_);
    if (!theirs) return true;
    Bytes ours(theirs->size());
    cpu::run_short(machine(), ours.data(), bits_.data(), values_.size(),
                   {{&dst}, {&src_}, cast_rules_of(dst)});
    if (ours == *theirs) return true;
    const bool truncates = c10::isIntegralType(dtype, /*includeBool=*/false) &&
                           !c10::isIntegralType(dtype_, /*includeBool=*/true);
    return truncates ? agree_in_range(dst, ours, *theirs)
                     : agree_but_for_nan(c10::toRealValueType(dtype), ours, *theirs);
  }

 private:
  static bool differ(const Bytes& a, const Bytes& b, size_t index, int width) {
    return std::memcmp(&a[index * width], &b[index * width], width) != 0;
  }

  bool agree_in_range(const ScalarInfo& dst, const Bytes& ours, const Bytes& theirs) const {
    const double end = std::ldexp(1, value_bits(dst));
    const double start = dst.range.is_signed ? -end : 0;
    for (size_t i = 0; i < values_.size(); ++i) {
      const double value = values_[i].real();
      if (value >= start && value < end && differ(ours, theirs, i, dst.width)) return false;
    }
    return true;
  }

  static bool agree_but_for_nan(c10::ScalarType real, const Bytes& ours, const Bytes& theirs) {
    const int width = c10::elementSize(real);
    Bytes suspects;
    for (size_t i = 0; i < ours.size() / width; ++i) {
      if (!differ(ours, theirs, i, width)) continue;
      for (const Bytes* side : {&ours, &theirs}) {
        suspects.insert(suspects.end(), side->begin() + i * width, side->begin() + (i + 1) * width);
      }
    }
    return std::ranges::all_of(meaning(real, suspects),
                               [](auto x) { return std::isnan(x.real()); });
  }

  const ScalarInfo& src_;
  const c10::ScalarType dtype_;
  const Bytes bits_;
  const std::vector<c10::complex<double>> values_;
};

}  // namespace

std::vector<std::pair<const ScalarInfo*, const ScalarInfo*>> audit() {
  std::vector<std::pair<const ScalarInfo*, c10::ScalarType>> numeric;
  for (const ScalarInfo& scalar : kTable.scalars) {
    const auto dtype = torch_dtype(scalar);
    if (dtype && scalar.kind != Kind::Opaque && !scalar.is_redefined)
      numeric.emplace_back(&scalar, *dtype);
  }
  std::vector<std::pair<const ScalarInfo*, const ScalarInfo*>> found;
  for (const auto& [src, from] : numeric) {
    const Trial trial(*src, from);
    for (const auto& [dst, to] : numeric) {
      if (dst == src || trial.agrees(*dst, to)) continue;
      differing_sources[int(to)].set(int(from));
      found.emplace_back(dst, src);
    }
  }
  return found;
}

}  // namespace typedcopy

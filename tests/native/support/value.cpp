#include "value.h"

#include <array>
#include <cstring>
#include <stdexcept>

#include "scalars.h"

namespace typedcopy::checks {
namespace {

template <class To, class From>
void cast_element(char* dst, const char* src, const Cast& cast) {
  Storage<From> x;
  std::memcpy(&x, src, sizeof x);
  x = with_signs<From>(x, cast.src.negated, cast.src.conjugated);
  auto y = cast_one<To, From>(x, cast.cast_rules);
  y = with_signs<To>(y, cast.dst.negated, cast.dst.conjugated);
  std::memcpy(dst, &y, sizeof y);
}

template <class Dst, class Src>
constexpr Reference reference() {
  if constexpr (Casts<Dst, Src>) return cast_element<typename Dst::Format, typename Src::Format>;
  return nullptr;
}

template <class Dst, class... Src>
constexpr std::array<Reference, sizeof...(Src)> kReferencesTo{reference<Dst, Src>()...};

template <class... S>
constexpr auto references_between(List<S...>) {
  return std::array{kReferencesTo<S, S...>.data()...};
}

template <class S>
const char* declared_name() {
  static const std::string qualified = name_of<S>();
  return &qualified[qualified.rfind(':') + 1];
}

template <class... S>
auto describe_all(List<S...>) {
  return std::array{describe<S>(declared_name<S>(), "", false)...};
}

}  // namespace

std::span<const ScalarInfo> scalars() {
  static const auto all = describe_all(declared::Scalars{});
  return all;
}

const ScalarInfo& find_scalar(Kind kind, int width, bool is_signed) {
  for (const ScalarInfo& scalar : scalars()) {
    if (scalar.kind == kind && scalar.width == width && scalar.range.is_signed == is_signed)
      return scalar;
  }
  throw std::invalid_argument("a type that the engine computes in is missing: see widths.yaml");
}

Reference reference_for(const ScalarInfo& dst, const ScalarInfo& src) {
  static constexpr auto kReferences = references_between(declared::Scalars{});
  return kReferences[dst.id][src.id];
}

Value Value::load(const char* data, StoredType stored) {
  Value value{stored.scalar};
  reference_for(*value.scalar, *value.scalar)(value.bits.bytes, data, {{value.scalar}, stored});
  return value;
}

void Value::store(char* data, StoredType stored, TorchCastRules cast_rules) const {
  reference_for(*stored.scalar, *scalar)(data, bits.bytes, {stored, {scalar}, cast_rules});
}

Value Value::to(const ScalarInfo& dst, TorchCastRules cast_rules) const {
  Value result{&dst};
  store(result.bits.bytes, {&dst}, cast_rules);
  return result;
}

long double Value::exact() const {
  if (scalar->kind != Kind::Integer) return as<double>();
  if (scalar->range.is_signed) return as<int64_t>();
  return as<uint64_t>();
}

}  // namespace typedcopy::checks

// The declared types at run time, and one element of any of them, cast as scalar/cast.h says.
#pragma once

#include <span>
#include <string>

#include "engine/map/map.h"
#include "scalar/number.h"

namespace typedcopy::checks {

// Names a type for messages. GCC and clang both end a function's signature with "T = ...".
template <class T>
std::string name_of() {
  const std::string signature = __PRETTY_FUNCTION__;
  const size_t first = signature.find("T = ") + 4;
  return signature.substr(first, signature.find_first_of(";]", first) - first);
}

std::span<const ScalarInfo> scalars();

// Throws if no such type is declared.
const ScalarInfo& find_scalar(Kind kind, int width, bool is_signed);

template <class T, class F = FormatOf<T>>
const ScalarInfo& scalar_for() {
  static const ScalarInfo& found = find_scalar(F::kind, F::bytes, IsSigned<Real<F>>);
  return found;
}

using Reference = void (*)(char* dst, const char* src, const Cast& cast);

// Returns null if there is no such cast.
Reference reference_for(const ScalarInfo& dst, const ScalarInfo& src);

struct Value {
  const ScalarInfo* scalar;
  Constant bits = {};

  template <class T>
  static Value of(T x) {
    Value value{&scalar_for<T>()};
    value.bits.set(x);
    return value;
  }

  static Value load(const char* data, StoredType stored);
  void store(char* data, StoredType stored, TorchCastRules cast_rules = {}) const;

  Value to(const ScalarInfo& dst, TorchCastRules cast_rules = {}) const;

  template <class T>
  T as() const {
    return to(scalar_for<T>()).bits.template get<T>();
  }

  // Returns the real part. A long double holds every 64-bit integer, on x86-64 and on aarch64.
  long double exact() const;
};

}  // namespace typedcopy::checks

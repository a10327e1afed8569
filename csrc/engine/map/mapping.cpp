#include "engine/map/mapping.h"

namespace typedcopy {
namespace {

// Noise is never cast, so it needs no declared type.
constexpr ScalarInfo kNoise = describe<Declared<255, format::Unsigned<16>>>("", "", false);

template <class T>
T real_part(const Number& number) {
  if (const auto* whole = std::get_if<int64_t>(&number)) return T(*whole);
  if (const auto* whole = std::get_if<uint64_t>(&number)) return T(*whole);
  return T(std::get<std::complex<double>>(number).real());
}

template <class T>
math::Complex<T> both_parts(const Number& number) {
  const auto* complex = std::get_if<std::complex<double>>(&number);
  return {real_part<T>(number), complex ? complex->imag() : 0};
}

}  // namespace

Mapping::Mapping(const Runtime& runtime, Sizes sizes) : runtime_(runtime), sizes_(sizes) {
  dims.reserve(sizes_.size() + 1);
  for (const int64_t size : sizes_) {
    if (size != 1) dims.push_back({size, {}});
  }
}

Mapping::Mapping(const Runtime& runtime, const Array& dst, const ScalarInfo& seen)
    : Mapping(runtime, dst.sizes) {
  add_output(dst, seen);
}

Mapping::Mapping(const Runtime& runtime, Sizes sizes, const Array& dst, const ScalarInfo& seen)
    : Mapping(runtime, sizes) {
  add_output(dst, seen, /*held_back=*/dst.stored != StoredType{&seen});
}

void Mapping::add_output(const Array& output, const ScalarInfo& seen, bool held_back) {
  const bool is_staged = held_back || !runtime_.trusts(output.scalar(), seen);
  if (is_staged) staged_outputs_.push_back(output);
  Operand& added =
      add_in_place(is_staged ? staged_.emplace_back(runtime_, output.sizes, seen) : output, seen);
  added.cast_rules = runtime_.cast_rules(*added.stored.scalar);
  outputs = count;
}

Operand& Mapping::add_in_place(const Array& array, const ScalarInfo& seen) {
  auto dim = dims.rbegin();
  for (size_t back = 0; back < sizes_.size(); ++back) {
    if (sizes_.rbegin()[back] == 1) continue;
    dim->strides[count] = array.stride_from_end(back);
    ++dim;
  }
  return *new (operands + count++) Operand{Source::Memory, array.data, array.stored, &seen, {}};
}

Operand& Mapping::add(const Array& input, const ScalarInfo& seen) {
  if (runtime_.trusts(seen, input.scalar())) return add_in_place(input, seen);
  copy(runtime_, staged_.emplace_back(runtime_, input.sizes, seen), input);
  return add_in_place(staged_.back(), seen);
}

Operand& Mapping::add(const Number& constant, const ScalarInfo& seen) {
  operands[count] = {Source::Constant, nullptr, {&seen}, &seen, constant_of(constant, seen)};
  return operands[count++];
}

Operand& Mapping::add(const Term& term, const ScalarInfo& seen, double fallback) {
  if (term.array) return add(*term.array, seen);
  return add(term.number.value_or(std::complex(fallback)), seen);
}

void Mapping::add_noise(uint64_t seed) {
  int64_t stride = 1;
  for (int i = rank() - 1; i >= 0; --i) {
    dims[i].strides[count] = stride;
    stride *= dims[i].size;
  }
  operands[count] = {Source::Noise, nullptr, {&kNoise}, &kNoise, {}};
  operands[count++].constant.set(NoiseStart{seed, 0});
}

void Mapping::add_unused_noise() { add(Number(int64_t{0}), kNoise); }

void Mapping::finish() const {
  for (size_t i = 0; i < staged_outputs_.size(); ++i)
    copy(runtime_, staged_outputs_[i], staged_[i]);
}

// A reader of a narrower type takes the constant's first bytes. Those are the low bytes of a
// little-endian integer, and the real part of a complex number.
Constant constant_of(const Number& number, const ScalarInfo& scalar) {
  Constant constant{};
  if (scalar.kind == Kind::Bool) {
    constant.set(real_part<bool>(number));
  } else if (scalar.kind == Kind::Integer && scalar.range.is_signed) {
    constant.set(real_part<int64_t>(number));
  } else if (scalar.kind == Kind::Integer) {
    constant.set(real_part<uint64_t>(number));
  } else if (alignment_of(scalar) == 4) {
    constant.set(both_parts<float>(number));
  } else {
    constant.set(both_parts<double>(number));
  }
  return constant;
}

}  // namespace typedcopy

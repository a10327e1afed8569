#include "tensor.h"

#include <array>
#include <cmath>
#include <cstring>

#include "../checks.h"
#include "scalar/hard_values.h"

namespace typedcopy::checks {
namespace {

constexpr char kUntouched = 0x5a;

Tensor in_random_layout(const ScalarInfo& scalar, const Shape& sizes, bool repeats) {
  return Tensor{random_stored_type(scalar), sizes, random_strides(sizes, 1, repeats), one_in(8)};
}

bool differ_only_in_nan(const Value& a, const Value& b) {
  const auto x = a.as<math::Complex<double>>(), y = b.as<math::Complex<double>>();
  return std::isnan(x.re) && std::isnan(y.re) && x.im == y.im;
}

std::string spelled(Sizes sizes) {
  std::string text;
  for (const int64_t size : sizes) {
    if (!text.empty()) text += ", ";
    text += std::to_string(size);
  }
  return text;
}

}  // namespace

void for_each_index(Sizes sizes, const std::function<void(const Index&)>& visit) {
  const int64_t count = numel(sizes);
  for (Index index{Shape(sizes.size())}; index.position < count; ++index.position) {
    visit(index);
    for (int i = int(sizes.size()) - 1; i >= 0; --i) {
      ++index.along[i];
      if (index.along[i] != sizes[i]) break;
      index.along[i] = 0;
    }
  }
}

char* address(const Array& array, const Index& index) {
  const size_t missing = index.along.size() - array.sizes.size();
  int64_t offset = 0;
  for (size_t i = 0; i < array.sizes.size(); ++i) {
    if (array.sizes[i] > 1) offset += index.along[missing + i] * array.strides[i];
  }
  return array.data + offset * array.stored.width();
}

Tensor::Tensor(StoredType stored, Shape sizes, Shape strides, int skew)
    : stored_(stored), sizes_(std::move(sizes)), strides_(std::move(strides)), skew_(skew) {
  int64_t count = 1;
  for (size_t i = 0; i < sizes_.size(); ++i) count += (sizes_[i] - 1) * strides_[i];
  memory_.assign(skew + (numel(sizes_) > 0 ? count * stored.width() : 0), kUntouched);
}

Tensor Tensor::plain(const ScalarInfo& scalar, const Shape& sizes) {
  return {{&scalar}, sizes, random_strides(sizes, 1, /*repeats=*/false)};
}

Tensor Tensor::output(const ScalarInfo& scalar, const Shape& sizes) {
  return in_random_layout(scalar, sizes, /*repeats=*/false);
}

Tensor Tensor::input(const ScalarInfo& scalar, const Shape& sizes) {
  return in_random_layout(scalar, sizes, /*repeats=*/true);
}

Tensor Tensor::input(const ScalarInfo& scalar, const Shape& sizes, int64_t hard_one_in) {
  Tensor tensor = input(scalar, sizes);
  tensor.assign([&](const Index&) {
    return one_in(hard_one_in) ? hard_value(scalar) : Value::of(ordinary_number());
  });
  return tensor;
}

Tensor Tensor::hard_for(const ScalarInfo& to, const ScalarInfo& scalar) {
  const Bytes bits = hard_values(scalar, std::array{to, scalar});
  Tensor tensor({&scalar}, {std::ssize(bits) / scalar.width}, {1});
  tensor.memory_ = bits;
  return tensor;
}

Tensor::operator Array() const { return {memory_.data() + skew_, stored_, sizes_, strides_}; }

Value Tensor::operator[](const Index& index) const {
  return Value::load(address(*this, index), stored_);
}

void Tensor::set(const Index& index, const Value& value, TorchCastRules cast_rules) {
  value.store(address(*this, index), stored_, cast_rules);
}

void Tensor::assign(const Formula& formula, TorchCastRules cast_rules) {
  for_each_index(sizes_, [&](const Index& index) { set(index, formula(index), cast_rules); });
}

bool Tensor::expect(const std::string& what, const Formula& formula,
                    TorchCastRules cast_rules) const {
  Tensor wanted(stored_, sizes_, strides_, skew_);
  const Array got = *this, want = wanted;
  bool agrees = true;
  for_each_index(sizes_, [&](const Index& index) {
    char* const is = address(got, index);
    char* const should_be = want.data + (is - got.data);
    formula(index).store(should_be, stored_, cast_rules);
    if (!agrees || std::memcmp(is, should_be, stored_.width()) == 0) return;
    if (differ_only_in_nan((*this)[index], wanted[index])) {
      std::memcpy(should_be, is, stored_.width());
    } else {
      agrees = fail("%s: %s(%s) has %La at (%s), not %La", what.c_str(), scalar().name,
                    spelled(sizes_).c_str(), (*this)[index].exact(), spelled(index.along).c_str(),
                    wanted[index].exact());
    }
  });
  if (agrees && memory_ != wanted.memory_) return fail("%s: a gap was written", what.c_str());
  return agrees;
}

}  // namespace typedcopy::checks

#include "ops/mapping.h"

#include "binding/audit.h"
#include "binding/copy.h"
#include "binding/geometry.h"
#include "binding/registry.h"
#include "ops/results.h"

namespace typedcopy::ops {
namespace {

// A position is never converted, so it needs no declared type.
constexpr Scalar kPosition = describe<Declared<255, format::Unsigned<64>>>("", "", false);

const Scalar* computing_scalar(c10::ScalarType dtype) {
  return &numeric_scalar(dtype, "the dtype that this computes in");
}

}  // namespace

Mapping::Mapping(at::IntArrayRef sizes, const Tensor& dst, c10::ScalarType seen) : sizes_(sizes) {
  dims.reserve(sizes.size() + 1);
  for (const int64_t size : sizes) {
    if (size != 1) dims.push_back({size, {}});
  }
  const bool is_ours = !differs_from_torch(dst.scalar_type(), seen);
  if (!is_ours) dst_ = dst, written_ = allocate(dst.sizes(), seen, dst);
  const Tensor& written = is_ours ? dst : written_;
  add(written, written.mutable_data_ptr(), seen);
  habits = habits_of(*operands[0].element.scalar);
}

void Mapping::add(const Tensor& input, c10::ScalarType seen) {
  const bool is_ours = !differs_from_torch(seen, input.scalar_type());
  const Tensor& read = is_ours ? input : widened_.emplace_back(cast(input, seen));
  add(read, read.const_data_ptr(), seen);
}

void Mapping::finish() const {
  if (written_.defined()) copy_values(dst_, written_, /*non_blocking=*/false);
}

void Mapping::add(const Tensor& tensor, const void* data, c10::ScalarType seen) {
  const Element element = element_of(view_of(tensor), "a tensor");
  const int64_t missing = sizes_.size() - tensor.dim();
  for (int64_t i = 0, at = 0; i < int64_t(sizes_.size()); ++i) {
    if (sizes_[i] == 1) continue;
    const bool repeats = i < missing || tensor.size(i - missing) == 1;
    dims[at++].strides[count] = repeats ? 0 : tensor.stride(i - missing) * element.width();
  }
  operands[count++] = {Source::Memory,
                       static_cast<char*>(const_cast<void*>(data)),
                       element,
                       computing_scalar(seen),
                       {}};
}

void Mapping::add(const c10::Scalar& constant, c10::ScalarType seen) {
  operands[count++] = constant_operand(constant, seen);
}

void Mapping::add_position() {
  for (int64_t i = rank() - 1, stride = 1; i >= 0; stride *= dims[i--].size)
    dims[i].strides[count] = stride;
  operands[count++] = {Source::Position, nullptr, {&kPosition}, &kPosition, {}};
}

Operand constant_operand(const c10::Scalar& value, c10::ScalarType seen) {
  const Scalar* const scalar = computing_scalar(seen);
  Operand operand{Source::Constant, nullptr, {scalar}, scalar, {}};
  const auto set_real = [&](auto real, int index) {
    alignment_of(*scalar) == 4 ? operand.constant.set(float(real), index)
                               : operand.constant.set(double(real), index);
  };
  if (scalar->kind == Kind::Bool) {
    operand.constant.set(value.toBool());
  } else if (scalar->kind == Kind::Integer) {
    // Little-endian, so a narrower integer is its first bytes.
    operand.constant.set(scalar->range.is_signed ? value.toLong() : value.toUInt64());
  } else if (value.type() == c10::kLong) {
    set_real(value.toLong(), 0);
  } else {
    set_real(value.toComplexDouble().real(), 0);
    if (scalar->kind == Kind::Complex) set_real(value.toComplexDouble().imag(), 1);
  }
  return operand;
}

}  // namespace typedcopy::ops

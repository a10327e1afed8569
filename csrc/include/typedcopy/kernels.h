// typedcopy.kernels for other C++ extensions, as functors. See typedcopy.h for the set-up.
//
//   at::Tensor sum = typedcopy::functor::Add<float, at::kCPU>()(x, y, /*alpha=*/2);
//
// T is the C++ type of the elements, such as at::Half or c10::complex<float>. A tensor of another
// type or on another kind of device is an error. Gradients flow as they do from Python.
#pragma once

#include <ATen/OpMathType.h>

#include "typedcopy.h"

namespace typedcopy::detail {

// An undefined input is passed as None. The operator checks the other inputs against the first.
inline at::Tensor call_element_kernel(const c10::OperatorHandle& op, at::TensorList inputs,
                                      at::ArrayRef<at::Scalar> scalars) {
  c10::Stack arguments;
  for (const at::Tensor& input : inputs) {
    arguments.push_back(input.defined() ? input : c10::IValue());
    arguments.emplace_back();  // the schema's Scalar?, for an input that is a number
  }
  for (const at::Scalar& scalar : scalars) {
    arguments.emplace_back();  // the schema's Tensor?, for a scalar that is a tensor
    arguments.emplace_back(scalar);
  }
  arguments.insert(arguments.end(), {/*dtype=*/c10::IValue(), "nearest", /*seed=*/c10::IValue()});
  op.callBoxed(arguments);
  return arguments[0].toTensor();
}

}  // namespace typedcopy::detail

namespace typedcopy::functor {

template <class T, at::DeviceType Device>
class Typed {
 protected:
  static const at::Tensor& checked(const at::Tensor& tensor, const char* name) {
    constexpr at::ScalarType kType = c10::CppTypeToScalarType<T>::value;
    TORCH_CHECK(tensor.defined(), name, " is an undefined tensor");
    TORCH_CHECK(tensor.device().type() == Device, name, " is on the device ", tensor.device(),
                ", but the functor is for ", Device);
    TORCH_CHECK(tensor.scalar_type() == kType, name, " has the dtype ", tensor.scalar_type(),
                ", but the functor is for ", kType);
    return tensor;
  }
};

// alpha * x + beta * y
template <class T, at::DeviceType Device>
struct Add : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& y, at::opmath_type<T> alpha = 1,
                        at::opmath_type<T> beta = 1) const {
    static const auto op = detail::find_schema("typedcopy::add");
    return detail::call_element_kernel(op, {this->checked(x, "x"), y}, {alpha, beta});
  }
};

// alpha * x * y, or alpha * x
template <class T, at::DeviceType Device>
struct Mul : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& y,
                        at::opmath_type<T> alpha = 1) const {
    static const auto op = detail::find_schema("typedcopy::mul");
    return detail::call_element_kernel(op, {this->checked(x, "x"), y}, {alpha});
  }
  at::Tensor operator()(const at::Tensor& x, at::opmath_type<T> alpha = 1) const {
    return (*this)(x, at::Tensor(), alpha);
  }
};

// alpha * x / y
template <class T, at::DeviceType Device>
struct Div : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& y,
                        at::opmath_type<T> alpha = 1) const {
    static const auto op = detail::find_schema("typedcopy::div");
    return detail::call_element_kernel(op, {this->checked(x, "x"), y}, {alpha});
  }
};

// alpha * x * y + beta * z
template <class T, at::DeviceType Device>
struct Fma : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& y, const at::Tensor& z,
                        at::opmath_type<T> alpha = 1, at::opmath_type<T> beta = 1) const {
    static const auto op = detail::find_schema("typedcopy::fma");
    return detail::call_element_kernel(op, {this->checked(x, "x"), y, z}, {alpha, beta});
  }
};

template <class T, at::DeviceType Device>
struct Transpose : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, at::IntArrayRef perm, bool conjugate = false) const {
    static const auto op =
        detail::find_operator<at::Tensor(const at::Tensor&, at::IntArrayRef, bool)>(
            "typedcopy::transpose");
    return op.call(this->checked(x, "x"), perm, conjugate);
  }
};

template <class T, at::DeviceType Device>
struct Stride : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, at::IntArrayRef steps) const {
    static const auto op =
        detail::find_operator<at::Tensor(const at::Tensor&, at::IntArrayRef)>("typedcopy::stride");
    return op.call(this->checked(x, "x"), steps);
  }
};

template <class T, at::DeviceType Device>
struct Inflate : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, at::IntArrayRef steps) const {
    static const auto op =
        detail::find_operator<at::Tensor(const at::Tensor&, at::IntArrayRef)>("typedcopy::inflate");
    return op.call(this->checked(x, "x"), steps);
  }
};

template <class T, at::DeviceType Device>
struct Reduce : Typed<T, Device> {
  using Option = std::optional<int64_t>;

  at::Tensor operator()(const at::Tensor& x, Option block_size = {}, Option coarsening = {}) const {
    static const auto op =
        detail::find_operator<at::Tensor(const at::Tensor&, Option, Option)>("typedcopy::reduce");
    return op.call(this->checked(x, "x"), block_size, coarsening);
  }
};

}  // namespace typedcopy::functor

// typedcopy.kernels for other C++ extensions, as functors. See typedcopy.h for the set-up.
//
//   at::Tensor sum = typedcopy::functor::Add<float, at::kCPU>()(x, y, /*alpha=*/2);
//
// T is the C++ type of the elements, such as at::Half or c10::complex<float>. A tensor of another
// type or on another kind of device is an error. Gradients flow as they do from Python.
#pragma once

#include <ATen/OpMathType.h>

#include <string_view>

#include "typedcopy.h"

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

  // The kernel checks the other inputs against x.
  static at::Tensor element(std::string_view name, at::TensorList inputs,
                            at::ArrayRef<at::Scalar> scalars) {
    static const auto op = detail::find_operator<decltype(element)>("typedcopy::_element");
    checked(inputs[0], "x");
    return op.call(name, inputs, scalars);
  }
};

// alpha * x + beta * y
template <class T, at::DeviceType Device>
struct Add : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& y, at::opmath_type<T> alpha = 1,
                        at::opmath_type<T> beta = 1) const {
    return this->element("add", {x, y}, {alpha, beta});
  }
};

// alpha * x * y, or alpha * x
template <class T, at::DeviceType Device>
struct Mul : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& y,
                        at::opmath_type<T> alpha = 1) const {
    return this->element("mul", {x, y}, {alpha});
  }
  at::Tensor operator()(const at::Tensor& x, at::opmath_type<T> alpha = 1) const {
    return this->element("mul", {x}, {alpha});
  }
};

// alpha * x / y
template <class T, at::DeviceType Device>
struct Div : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& y,
                        at::opmath_type<T> alpha = 1) const {
    return this->element("div", {x, y}, {alpha});
  }
};

// alpha * x * y + beta * z
template <class T, at::DeviceType Device>
struct Fma : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, const at::Tensor& y, const at::Tensor& z,
                        at::opmath_type<T> alpha = 1, at::opmath_type<T> beta = 1) const {
    return this->element("fma", {x, y, z}, {alpha, beta});
  }
};

template <class T, at::DeviceType Device>
struct Transpose : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, at::IntArrayRef perm, bool conjugate = false) const {
    static const auto op =
        detail::find_operator<at::Tensor(const at::Tensor&, at::IntArrayRef, bool)>(
            "typedcopy::_transpose");
    return op.call(this->checked(x, "x"), perm, conjugate);
  }
};

template <class T, at::DeviceType Device>
struct Stride : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, at::IntArrayRef steps) const {
    static const auto op =
        detail::find_operator<at::Tensor(const at::Tensor&, at::IntArrayRef)>("typedcopy::_stride");
    return op.call(this->checked(x, "x"), steps);
  }
};

template <class T, at::DeviceType Device>
struct Inflate : Typed<T, Device> {
  at::Tensor operator()(const at::Tensor& x, at::IntArrayRef steps) const {
    static const auto op = detail::find_operator<at::Tensor(const at::Tensor&, at::IntArrayRef)>(
        "typedcopy::_inflate");
    return op.call(this->checked(x, "x"), steps);
  }
};

template <class T, at::DeviceType Device>
struct Reduce : Typed<T, Device> {
  using Option = std::optional<int64_t>;

  at::Tensor operator()(const at::Tensor& x, Option block_size = {}, Option coarsening = {}) const {
    static const auto op =
        detail::find_operator<at::Tensor(const at::Tensor&, Option, Option)>("typedcopy::_reduce");
    return op.call(this->checked(x, "x"), block_size, coarsening);
  }
};

}  // namespace typedcopy::functor

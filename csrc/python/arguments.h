// Python objects as C++ values. Each error names the argument.
#pragma once

#include <torch/csrc/Dtype.h>
#include <torch/csrc/MemoryFormat.h>
#include <torch/csrc/autograd/python_variable.h>

#include "binding/table.h"

namespace typedcopy::python {

inline void expect(bool holds, PyObject* object, const char* name, const char* what) {
  TORCH_CHECK_TYPE(holds, name, " must be ", what, ", not ", Py_TYPE(object)->tp_name);
}

inline const Tensor& tensor_argument(PyObject* object, const char* name) {
  expect(THPVariable_Check(object), object, name, "a Tensor");
  return THPVariable_Unpack(object);
}

// Undefined for None.
inline Tensor optional_tensor_argument(PyObject* object, const char* name) {
  return object == Py_None ? Tensor() : tensor_argument(object, name);
}

inline bool bool_argument(PyObject* object, const char* name) {
  expect(PyBool_Check(object), object, name, "a bool");
  return object == Py_True;
}

inline c10::ScalarType dtype_argument(PyObject* object, const char* name) {
  expect(THPDtype_Check(object), object, name, "a torch.dtype");
  return reinterpret_cast<THPDtype*>(object)->scalar_type;
}

inline c10::MemoryFormat memory_format_argument(PyObject* object, const char* name) {
  expect(THPMemoryFormat_Check(object), object, name, "a torch.memory_format");
  return reinterpret_cast<THPMemoryFormat*>(object)->memory_format;
}

inline int64_t integer_argument(PyObject* object, const char* name) {
  expect(PyIndex_Check(object) && !PyBool_Check(object), object, name, "an int");
  int overflow;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (PyErr_Occurred()) throw py::error_already_set();
  TORCH_CHECK_VALUE(!overflow, name, " does not fit 64 bits");
  return value;
}

inline at::DimVector integers_argument(PyObject* object, const char* name) {
  expect(PySequence_Check(object) && !PyUnicode_Check(object), object, name, "a sequence of ints");
  const std::string each = std::string("each entry of ") + name;
  at::DimVector values;
  for (const py::handle item : py::handle(object))
    values.push_back(integer_argument(item.ptr(), each.c_str()));
  return values;
}

// Of Python's own numbers, where they fit.
inline std::optional<c10::Scalar> as_number(PyObject* object) {
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
  if (PyComplex_Check(object)) {
    return c10::complex<double>(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  }
  if (!PyLong_Check(object)) return {};
  int overflow;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (!overflow) return value;
  const auto whole = py::reinterpret_borrow<py::int_>(object);
  if (overflow > 0 && whole <= py::int_(UINT64_MAX)) return whole.cast<uint64_t>();
  return {};
}

// NumPy's numbers too. Not a tensor, whose gradient would be lost.
inline c10::Scalar number_argument(PyObject* object, const char* name) {
  if (const auto number = as_number(object)) return *number;
  const auto is = [&](const char* kind) {
    return py::isinstance(object, py::module_::import("numbers").attr(kind));
  };
  expect(is("Complex"), object, name, "a number");
  const py::object value = py::reinterpret_borrow<py::object>(object);
  if (is("Integral")) {
    if (const auto number = as_number(py::int_(value).ptr())) return *number;
  }
  return *as_number(
      py::module_::import("builtins").attr(is("Real") ? "float" : "complex")(value).ptr());
}

template <class T>
std::optional<T> unless_none(T (*parse)(PyObject*, const char*), PyObject* object,
                             const char* name) {
  return object == Py_None ? std::optional<T>() : parse(object, name);
}

}  // namespace typedcopy::python

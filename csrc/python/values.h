// Python objects as C++ values, and back. Each error names the argument.
#pragma once

#include <torch/csrc/Dtype.h>
#include <torch/csrc/MemoryFormat.h>
#include <torch/csrc/autograd/python_variable.h>

#include "torch/table/libraries.h"

namespace typedcopy::python {

inline bool is_numpy_array(PyObject* object) {
  const py::object numpy = py::module_::import("sys").attr("modules").attr("get")("numpy");
  return !numpy.is_none() && py::isinstance(object, numpy.attr("ndarray"));
}

[[noreturn, gnu::cold]] inline void refuse(PyObject* object, const char* name, const char* what) {
  const bool can_wrap = std::strstr(what, "Tensor") && is_numpy_array(object);
  C10_THROW_ERROR(TypeError, c10::str(name, " must be ", what, ", not ", Py_TYPE(object)->tp_name,
                                      can_wrap ? "; wrap it with torch.from_numpy" : ""));
}

inline void expect(bool holds, PyObject* object, const char* name, const char* what) {
  if (!holds) refuse(object, name, what);
}

inline bool is_plain_number(PyObject* object) {
  return PyFloat_CheckExact(object) || PyLong_CheckExact(object);
}

// Numbers are ruled out first, since THPVariable_Check would ask Tensor's metaclass, which is slow.
inline bool is_tensor(PyObject* object) {
  return THPVariable_CheckExact(object) || (!is_plain_number(object) && THPVariable_Check(object));
}

inline const Tensor& tensor_argument(PyObject* object, const char* name) {
  expect(is_tensor(object), object, name, "a Tensor");
  return THPVariable_Unpack(object);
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

// Converts a Python bool, int, float or complex. Other types and ints over 64 bits give nothing.
inline std::optional<c10::Scalar> as_number(PyObject* object) {
  if (PyBool_Check(object)) return object == Py_True;
  if (!PyLong_Check(object)) {
    if (PyFloat_Check(object)) return PyFloat_AS_DOUBLE(object);
    if (!PyComplex_Check(object)) return {};
    return c10::complex<double>(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  }
  int overflow;
  const int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (!overflow) return value;
  const auto whole = py::reinterpret_borrow<py::int_>(object);
  if (overflow > 0 && whole <= py::int_(UINT64_MAX)) return whole.cast<uint64_t>();
  return {};
}

// Accepts NumPy's numbers as well as Python's. Refuses a tensor, whose gradient would be lost.
inline c10::Scalar number_argument(PyObject* object, const char* name, const char* what) {
  if (const auto number = as_number(object)) return *number;
  const auto is = [&](const char* kind) {
    return py::isinstance(object, py::module_::import("numbers").attr(kind));
  };
  expect(is("Complex"), object, name, what);
  const py::object value = py::reinterpret_borrow<py::object>(object);
  if (is("Integral")) {
    if (const auto number = as_number(py::int_(value).ptr())) return *number;
  }
  return *as_number(
      py::module_::import("builtins").attr(is("Real") ? "float" : "complex")(value).ptr());
}

inline py::object wrap(Tensor tensor) {
  return py::reinterpret_steal<py::object>(THPVariable_Wrap(std::move(tensor)));
}

// The reference that this takes to the function is never released.
inline Locator locator_of(PyObject* function) {
  return [locate = py::handle(function).inc_ref()](const char* backend, const char* problem) {
    const py::gil_scoped_acquire gil;
    return locate(backend, problem).cast<std::string>();
  };
}

}  // namespace typedcopy::python

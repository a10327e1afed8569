// typedcopy.to, with the overloads of Tensor.to.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace typedcopy::python {

// Returns None for a call that is left to torch, and for arguments that fit no overload. Python
// hands both to torch, so the errors are torch's own.
PyObject* to(PyObject* module, PyObject* args, PyObject* kwargs);

// (fallback) -> a function that calls `to`, and then `fallback` with the same arguments if that
// returned None. typedcopy/_ops/shortcut.py says why it exists.
py::object to_with_fallback(PyObject* const* args);

}  // namespace typedcopy::python

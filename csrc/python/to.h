// typedcopy.to, with the overloads of Tensor.to.
#pragma once

#include <Python.h>

namespace typedcopy::python {

// Returns None for a call that is not ours, and for arguments that fit no overload. Python hands
// both to torch, so the errors are torch's own.
PyObject* to(PyObject* module, PyObject* args, PyObject* kwargs);

}  // namespace typedcopy::python

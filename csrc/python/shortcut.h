// The native half of typedcopy/_ops/shortcut.py.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace typedcopy::python {

// (native, method) -> a function that passes its arguments to `native`, and then to `method` if
// that returns None.
py::object shortcut(PyObject* const* args);

// (native, [(name, slot)], how many of those may be positional, defaults)
// -> a function with these parameters. It calls `native` with one value for each slot, taken from
// the tuple `defaults` where none is given; `...` there means that one must be. For arguments that
// do not fit, it returns None.
py::object with_signature(PyObject* const* args);

}  // namespace typedcopy::python

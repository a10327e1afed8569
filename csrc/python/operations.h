// The module's functions for declared kernels and fused casts.
#pragma once

#include <Python.h>

namespace typedcopy::python {

extern PyMethodDef operation_methods[];

}  // namespace typedcopy::python

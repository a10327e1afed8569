// The module's functions that define operators, and hand out their direct calls.
#pragma once

#include <Python.h>

namespace typedcopy::python {

extern PyMethodDef operator_methods[];

}  // namespace typedcopy::python

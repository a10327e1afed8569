// Matches the arguments of a Python call with parameters, by position and by keyword.
#pragma once

#include <Python.h>

#include <span>
#include <vector>

namespace typedcopy::python {

class Signature {
 public:
  struct Parameter {
    PyObject* name;  // must outlive the signature
    int slot;        // where its argument goes; two names may share one
  };

  // The first `positional` parameters can also be given by position.
  Signature(std::vector<Parameter> parameters, int positional)
      : parameters_(std::move(parameters)), positional_(positional) {}

  // Puts a borrowed reference to each argument in its slot, which must be null. Returns false for
  // too many arguments, an unknown keyword, or two arguments for one slot. `kwargs` may be null.
  bool bind(PyObject* args, PyObject* kwargs, std::span<PyObject*> slots) const {
    if (PyTuple_GET_SIZE(args) > positional_) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); ++i) {
      slots[parameters_[i].slot] = PyTuple_GET_ITEM(args, i);
    }
    PyObject *keyword, *value;
    for (Py_ssize_t at = 0; kwargs && PyDict_Next(kwargs, &at, &keyword, &value);) {
      const Parameter* const parameter = find(keyword);
      if (!parameter || slots[parameter->slot]) return false;
      slots[parameter->slot] = value;
    }
    return true;
  }

 private:
  // Python interns the names in source code, so it is rare that their letters have to be compared.
  const Parameter* find(PyObject* keyword) const {
    for (const Parameter& parameter : parameters_) {
      if (parameter.name == keyword) return &parameter;
    }
    if (!PyUnicode_Check(keyword)) return nullptr;
    for (const Parameter& parameter : parameters_) {
      if (PyUnicode_Compare(parameter.name, keyword) == 0) return &parameter;
    }
    return nullptr;
  }

  std::vector<Parameter> parameters_;
  int positional_;
};

}  // namespace typedcopy::python

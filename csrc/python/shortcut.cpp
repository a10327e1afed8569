#include "python/shortcut.h"

#include <c10/util/SmallVector.h>

#include "python/boundary.h"
#include "python/signature.h"

namespace typedcopy::python {
namespace {

// `state` is the function's first argument, and lives as long as the function does.
template <PyCFunctionWithKeywords F>
py::object closure(const py::object& state) {
  static PyMethodDef definition = method_with_keywords<F>("shortcut");
  PyObject* const function = PyCFunction_New(&definition, state.ptr());
  if (!function) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(function);
}

// Calls one of this module's functions, of the C type F, without the interpreter's checks.
template <class F, class... Arguments>
PyObject* call_own(PyObject* function, Arguments... arguments) {
  const auto code = reinterpret_cast<void (*)()>(PyCFunction_GET_FUNCTION(function));
  return reinterpret_cast<F*>(code)(PyCFunction_GET_SELF(function), arguments...);
}

using WithKeywords = PyObject*(PyObject* self, PyObject* args, PyObject* kwargs);
using Fastcall = PyObject*(PyObject* self, PyObject* const* args, Py_ssize_t count);

void check_convention(PyObject* function, int flags) {
  TORCH_CHECK_TYPE(PyCFunction_Check(function) && PyCFunction_GET_FLAGS(function) == flags,
                   "a shortcut cannot lead to this function");
}

PyObject* try_in_turn(PyObject* pair, PyObject* args, PyObject* kwargs) {
  PyObject* const result = call_own<WithKeywords>(PyTuple_GET_ITEM(pair, 0), args, kwargs);
  if (result != Py_None) return result;
  Py_DECREF(result);
  return PyObject_Call(PyTuple_GET_ITEM(pair, 1), args, kwargs);
}

struct Signed {
  py::object native;
  py::list names;  // owns those of the signature
  Signature signature;
  py::tuple defaults;
};

PyObject* bind_and_call(PyObject* capsule, PyObject* args, PyObject* kwargs) {
  const auto& function = *static_cast<const Signed*>(PyCapsule_GetPointer(capsule, nullptr));
  PyObject* const defaults = function.defaults.ptr();
  c10::SmallVector<PyObject*, 16> slots(PyTuple_GET_SIZE(defaults));
  if (!function.signature.bind(args, kwargs, slots)) Py_RETURN_NONE;
  for (size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i]) slots[i] = PyTuple_GET_ITEM(defaults, i);
    if (slots[i] == Py_Ellipsis) Py_RETURN_NONE;
  }
  return call_own<Fastcall>(function.native.ptr(), slots.data(), slots.size());
}

}  // namespace

py::object shortcut(PyObject* const* args) {
  check_convention(args[0], METH_VARARGS | METH_KEYWORDS);
  return closure<try_in_turn>(py::make_tuple(py::handle(args[0]), py::handle(args[1])));
}

py::object with_signature(PyObject* const* args) {
  check_convention(args[0], METH_FASTCALL);
  py::list names;
  std::vector<Signature::Parameter> parameters;
  for (const py::handle item : py::handle(args[1])) {
    const auto [name, slot] = item.cast<std::pair<py::str, int>>();
    names.append(name);
    parameters.push_back({name.ptr(), slot});
  }
  const auto* const function = new Signed{py::reinterpret_borrow<py::object>(args[0]), names,
                                          Signature(std::move(parameters), py::cast<int>(args[2])),
                                          py::handle(args[3]).cast<py::tuple>()};
  return closure<bind_and_call>(
      py::capsule(function, [](void* dead) { delete static_cast<Signed*>(dead); }));
}

}  // namespace typedcopy::python

// The extension module. typedcopy/_interface.py gives these functions their public faces.
// Those that can delegate return None for "not ours", and Python then calls torch.
#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/MemoryFormat.h>

#include "binding/copy.h"
#include "binding/devices.h"
#include "binding/explain.h"
#include "binding/ownership.h"
#include "binding/registry.h"
#include "python/boundary.h"

namespace typedcopy::python {
namespace {

py::object delegate() {
  stats.delegated.fetch_add(1, std::memory_order_relaxed);
  return py::none();
}

const char* why_delegated(PyObject* dst, PyObject* src) {
  const Tensor &to = tensor_argument(dst, "dst"), &from = tensor_argument(src, "src");
  if (const char* reason = why_overridden(dst)) return reason;
  if (!THPVariable_CheckExact(src)) return why_overridden(src);
  return typedcopy::why_delegated(to, from);
}

py::object run_copy(PyObject* dst, const Tensor& src, PyObject* non_blocking) {
  const Tensor& to = THPVariable_Unpack(dst);
  const bool async = bool_argument(non_blocking, "non_blocking");
  {
    const ReleaseGilIfLong released(to.numel(), to.is_cpu() && src.is_cpu());
    copy_native(to, src, async);
  }
  return py::reinterpret_borrow<py::object>(dst);
}

// (dst, src, non_blocking)
py::object copy(PyObject* const* args) {
  if (why_delegated(args[0], args[1])) return delegate();
  return run_copy(args[0], THPVariable_Unpack(args[1]), args[2]);
}

// (dst type id, src type id, dst, src, non_blocking)
py::object copy_typed(PyObject* const* args) {
  for (const auto& [position, name] : {std::pair(0, "dst"), std::pair(1, "src")}) {
    const Tensor& tensor = tensor_argument(args[2 + position], name);
    const char* reason = why_foreign(tensor);
    if (!reason) reason = why_foreign_thread();
    TORCH_CHECK(!reason, "a table function cannot copy this (", reason, "); typedcopy.copy_ can");
    check_type(tensor, kTable.types[py::cast<int>(args[position])], name, position);
  }
  return run_copy(args[2], THPVariable_Unpack(args[3]), args[4]);
}

// (src, dtype or None, memory_format)
py::object to(PyObject* const* args) {
  const Tensor& src = tensor_argument(args[0], "src");
  Target target;
  if (args[1] != Py_None) {
    TORCH_CHECK_TYPE(THPDtype_Check(args[1]), "dtype must be a torch.dtype, not ",
                     Py_TYPE(args[1])->tp_name);
    target.options = target.options.dtype(reinterpret_cast<THPDtype*>(args[1])->scalar_type);
  }
  TORCH_CHECK_TYPE(THPMemoryFormat_Check(args[2]), "memory_format must be a torch.memory_format");
  target.memory_format = reinterpret_cast<THPMemoryFormat*>(args[2])->memory_format;
  if (why_overridden(args[0]) || typedcopy::why_delegated(src, target)) return delegate();
  Tensor result;
  {
    const ReleaseGilIfLong released(src.numel(), src.is_cpu() && target.options.device().is_cpu());
    result = to_native(src, target);
  }
  return py::reinterpret_steal<py::object>(THPVariable_Wrap(std::move(result)));
}

// (dst, src) -> the reason to delegate, or (dst type id, src type id)
py::object classify(PyObject* const* args) {
  if (const char* reason = why_delegated(args[0], args[1])) return py::str(reason);
  const auto id = [](PyObject* tensor) { return int(type_id(THPVariable_Unpack(tensor))); };
  return py::make_tuple(id(args[0]), id(args[1]));
}

// (dst, src, non_blocking) -> what the kernels would do, for a pair that has an arm
py::object describe(PyObject* const* args) {
  const Tensor &dst = tensor_argument(args[0], "dst"), &src = tensor_argument(args[1], "src");
  return py::str(explain(dst, src, bool_argument(args[2], "non_blocking")));
}

py::object counts(PyObject* const*) {
  return py::make_tuple(stats.native.load(), stats.delegated.load());
}

// (locate) -> (instruction set, cache bytes, the names of the scalar types that this torch has)
// locate(backend, problem) gives the path of a backend's library or "", and hears of a library
// that would not run.
py::object initialize(PyObject* const* args) {
  initialize_registry();
  const py::handle locate = py::handle(args[0]).inc_ref();  // for good, as the module is
  initialize_devices([locate](const char* backend, const char* problem) {
    const py::gil_scoped_acquire gil;
    return locate(backend, problem).cast<std::string>();
  });
  py::list scalars;
  for (const Scalar& scalar : kTable.scalars) {
    if (torch_dtype(scalar)) scalars.append(scalar.name);
  }
  return py::make_tuple(machine().isa, machine().cache_bytes, scalars);
}

PyMethodDef methods[] = {
    method<copy, 3>("copy_"),
    method<copy_typed, 5>("copy_typed"),
    method<to, 3>("to"),
    method<classify, 2>("classify"),
    method<describe, 3>("describe"),
    method<counts, 0>("counts"),
    method<initialize, 1>("initialize"),
    {},
};

PyModuleDef module{PyModuleDef_HEAD_INIT, "_binding", nullptr, 0, methods, {}, {}, {}, {}};

}  // namespace
}  // namespace typedcopy::python

PyMODINIT_FUNC PyInit__binding() { return PyModuleDef_Init(&typedcopy::python::module); }

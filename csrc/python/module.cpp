// The extension module. typedcopy/_ops/interface.py wraps these functions for users. A function
// that can delegate returns None for a call that it leaves to torch, and Python then calls torch.
#include <ATen/EmptyTensor.h>
#include <ATen/ScalarOps.h>
#include <ATen/ops/as_strided_native.h>

#include "engine/cpu/streaming.h"
#include "python/boundary.h"
#include "python/operators.h"
#include "python/to.h"
#include "python/values.h"
#include "torch/copy/delegation.h"
#include "torch/copy/explain.h"
#include "torch/copy/foreach.h"
#include "torch/copy/operators.h"
#include "torch/core/checks.h"
#include "torch/core/devices.h"
#include "torch/core/ownership.h"
#include "torch/core/profiler.h"
#include "torch/table/audit.h"
#include "torch/table/registry.h"

namespace typedcopy::python {
namespace {

const char* why_delegated(PyObject* dst, PyObject* src) {
  const Tensor& to = tensor_argument(dst, "dst");
  const Tensor& from = tensor_argument(src, "src");
  if (const char* reason = why_overridden(dst)) return reason;
  if (!THPVariable_CheckExact(src)) return why_overridden(src);
  return typedcopy::why_delegated(to, from);
}

py::object run_copy(PyObject* dst, const Tensor& src, PyObject* non_blocking) {
  const Tensor& to = THPVariable_Unpack(dst);
  const bool async = bool_argument(non_blocking, "non_blocking");
  {
    const Profiled event("typedcopy::copy_", [&] { return std::vector<c10::IValue>{to, src}; });
    const ReleaseGilIfLong released(to.numel(), to.is_cpu() && src.is_cpu());
    copy_native(to, src, async);
  }
  return py::reinterpret_borrow<py::object>(dst);
}

// What copy_ makes of its arguments: the reason to leave them to torch, or else src as a tensor.
struct Source {
  const char* why_delegated;
  c10::MaybeOwned<Tensor> tensor{};
};

Source source_of_copy(PyObject* dst, PyObject* src) {
  if (imitates_tensor(dst)) return {"an object that imitates a tensor"};
  if (THPVariable_Check(src)) [[likely]] {
    return {why_delegated(dst, src), c10::MaybeOwned<Tensor>::borrowed(THPVariable_Unpack(src))};
  }
  const Tensor& to = tensor_argument(dst, "dst");
  if (const char* reason = why_overridden(dst)) return {reason};
  if (const char* reason = why_foreign_thread()) return {reason};
  const auto number = as_number(src);
  expect(number || !is_numpy_array(src), src, "src", "a Tensor or a number");
  if (!number) return {"src is neither a tensor nor one of Python's own numbers"};
  Tensor wrapped = at::detail::scalar_tensor_static(*number, number->type(), c10::kCPU);
  return {typedcopy::why_delegated(to, wrapped),
          c10::MaybeOwned<Tensor>::owned(std::move(wrapped))};
}

// (dst, src, non_blocking)
py::object copy(PyObject* const* args) {
  const Source src = source_of_copy(args[0], args[1]);
  if (!src.why_delegated) return run_copy(args[0], *src.tensor, args[2]);
  if (THPVariable_Check(args[0])) check_version_counter(THPVariable_Unpack(args[0]));
  stats.count_delegated();
  return py::none();
}

// (tensor, name)
py::object check_tensor_for_torch(PyObject* const* args) {
  check_for_torch(tensor_argument(args[0], "tensor"), py::cast<std::string>(args[1]).c_str());
  return py::none();
}

// (dst, src) -> bool
py::object pair_needs_staging(PyObject* const* args) {
  return py::bool_(needs_staging(tensor_argument(args[0], "dst"), tensor_argument(args[1], "src")));
}

// (tuple of dsts, tuple of srcs, non_blocking) -> True, or None if any pair has to go to torch. In
// both cases every pair is first checked as far as it can be, so that an error precedes any write.
py::object foreach_copy(PyObject* const* args) {
  const py::tuple dsts = py::handle(args[0]).cast<py::tuple>();
  const py::tuple srcs = py::handle(args[1]).cast<py::tuple>();
  const bool non_blocking = bool_argument(args[2], "non_blocking");
  TORCH_CHECK(dsts.size() == srcs.size(), "dsts has ", dsts.size(), " tensors, but srcs has ",
              srcs.size());
  std::vector<Job> jobs;
  jobs.reserve(dsts.size());
  int64_t elements = 0;
  bool on_host = true;
  for (size_t i = 0; i < dsts.size(); ++i) {
    PyObject* dst = PyTuple_GET_ITEM(dsts.ptr(), i);
    PyObject* src = PyTuple_GET_ITEM(srcs.ptr(), i);
    if (imitates_tensor(dst) || imitates_tensor(src)) continue;
    try {
      const bool is_ours = !why_delegated(dst, src);
      const Tensor &to = THPVariable_Unpack(dst), &from = THPVariable_Unpack(src);
      if (is_ours) {
        check_copy(to, from);
        jobs.push_back({&to, &from});
        elements += to.numel();
        on_host &= to.is_cpu() && from.is_cpu();
      } else if (is_plain(to) && is_plain(from)) {
        check_shapes(to, from);
        TORCH_CHECK_NOT_IMPLEMENTED(to.is_meta() || !from.is_meta() || to.numel() == 0,
                                    "a meta src has no data to copy");
        if (has_arm(to, from) || to.layout() != from.layout()) check_copy(to, from);
      }
    } catch (c10::Error& error) {
      error.add_context(c10::str("in pair ", i, " of foreach_copy_"));
      throw;
    }
  }
  if (jobs.size() < dsts.size()) return py::none();
  {
    const Profiled event("typedcopy::foreach_copy_", [] { return std::vector<c10::IValue>(); });
    const ReleaseGilIfLong released(elements, on_host);
    foreach_copy_native(jobs, non_blocking);
  }
  return py::bool_(true);
}

// (dst type id, src type id, dst, src, non_blocking)
py::object copy_typed(PyObject* const* args) {
  for (const auto& [position, name] : {std::pair(0, "dst"), std::pair(1, "src")}) {
    const Tensor& tensor = tensor_argument(args[2 + position], name);
    const char* reason = why_foreign(tensor);
    if (!reason) reason = why_foreign_thread();
    if (!reason && position == 1) {
      reason = why_foreign(THPVariable_Unpack(args[2]).scalar_type(), tensor.scalar_type());
    }
    TORCH_CHECK(!reason, "a table function cannot copy this (", reason, "); typedcopy.copy_ can");
    check_type(tensor, kTable.types[py::cast<int>(args[position])], name, position);
  }
  return run_copy(args[2], THPVariable_Unpack(args[3]), args[4]);
}

// (dst, src) -> the reason to delegate, or (dst type id, src type id)
py::object classify(PyObject* const* args) {
  const Source src = source_of_copy(args[0], args[1]);
  if (src.why_delegated) return py::str(src.why_delegated);
  return py::make_tuple(int(type_id(THPVariable_Unpack(args[0]))), int(type_id(*src.tensor)));
}

// (dst, src, non_blocking) -> what the kernels would do, for a pair that the table can copy
py::object describe(PyObject* const* args) {
  const Source src = source_of_copy(args[0], args[1]);
  TORCH_CHECK(!src.why_delegated, src.why_delegated);
  return py::str(
      explain(THPVariable_Unpack(args[0]), *src.tensor, bool_argument(args[2], "non_blocking")));
}

py::object counts(PyObject* const*) {
  return py::make_tuple(stats.native.load(), stats.delegated.load());
}

// (threads) -> the bytes that a copy may read and write before its result is streamed
py::object most_bytes_kept(PyObject* const* args) {
  return py::int_(cpu::most_bytes_kept(machine(), py::cast<int>(args[0])));
}

// () -> the sizes, strides, offset, dtype and first element of a tensor that torch's library makes,
// as the headers of this build read them after a trip through Python
py::object read_known_tensor(PyObject* const*) {
  Tensor made = at::detail::empty_cpu({64}, c10::kShort);
  static_cast<int16_t*>(made.data_ptr())[5] = -7;
  const py::object wrapped =
      wrap(at::native::as_strided_tensorimpl(made, {2, 3, 4}, {1, 11, 2}, 5));
  const Tensor& x = THPVariable_Unpack(wrapped.ptr());
  return py::make_tuple(x.sizes().vec(), x.strides().vec(), x.storage_offset(),
                        c10::toString(x.scalar_type()),
                        *static_cast<const int16_t*>(x.const_data_ptr()));
}

// (locate, warn, pass_file, carriers) -> the instruction set. locate(backend, problem) returns the
// path of a backend's library, or "". If that library would not run, locate is called again with
// the problem.
py::object initialize(PyObject* const* args) {
  Warnings::issue = py::handle(args[1]).inc_ref();
  default_device_mode =
      py::object(py::module_::import("torch.utils._device").attr("DeviceContext")).release();
  initialize_registry(py::cast<std::map<std::string, std::string>>(args[3]));
  const auto pass_file = [find = py::handle(args[2]).inc_ref()](
                             const char* library, const char* part, c10::Device device) {
    const py::gil_scoped_acquire gil;
    return find(py::bytes(library), part, device.str()).cast<std::string>();
  };
  initialize_devices(locator_of(args[0]), pass_file);
  register_device_copies();
  return py::str(machine().isa);
}

// () -> the (dst, src) scalar types whose casts go to torch from now on
py::object compare_with_torch(PyObject* const*) {
  py::list pairs;
  for (const auto& [dst, src] : audit()) pairs.append(py::make_tuple(dst->name, src->name));
  return pairs;
}

void count_delegated() { stats.count_delegated(); }

template <void (*F)()>
py::object action(PyObject* const*) {
  F();
  return py::none();
}

PyMethodDef methods[] = {
    method<copy, 3>("copy_"),
    method<check_tensor_for_torch, 2>("check_for_torch"),
    method<pair_needs_staging, 2>("needs_staging"),
    method<copy_typed, 5>("copy_typed"),
    method<foreach_copy, 3>("foreach_copy_"),
    method_with_keywords<to>("to"),
    method<to_with_fallback, 1>("to_with_fallback"),
    method<classify, 2>("classify"),
    method<describe, 3>("describe"),
    method<counts, 0>("counts"),
    method<most_bytes_kept, 1>("most_bytes_kept"),
    method<read_known_tensor, 0>("read_known_tensor"),
    method<initialize, 4>("initialize"),
    method<compare_with_torch, 0>("audit"),
    method<action<count_delegated>, 0>("count_delegated"),
    method<action<register_operators>, 0>("register_operators"),
    method<action<enter_acceleration>, 0>("enter_acceleration"),
    method<action<leave_acceleration>, 3>("leave_acceleration"),
    {},
};

int add_operators(PyObject* module) { return PyModule_AddFunctions(module, operator_methods); }

PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(add_operators)}, {}};

PyModuleDef module{PyModuleDef_HEAD_INIT, "_binding", nullptr, 0, methods, slots, {}, {}, {}};

}  // namespace
}  // namespace typedcopy::python

PyMODINIT_FUNC PyInit__binding() { return PyModuleDef_Init(&typedcopy::python::module); }

#include "python/to.h"

#include <torch/csrc/Device.h>
#include <torch/csrc/utils/device_lazy_init.h>

#include "python/boundary.h"
#include "python/signature.h"
#include "python/values.h"
#include "torch/copy/delegation.h"
#include "torch/core/ownership.h"
#include "torch/core/profiler.h"

namespace typedcopy::python {
namespace {

enum Slot { kSrc, kDevice, kDtype, kOther, kNonBlocking, kCopy, kMemoryFormat, kPinMemory, kSlots };
using ToArguments = std::array<PyObject*, kSlots>;  // null where none was given

Signature::Parameter named(const char* name, Slot slot) {
  return {PyUnicode_InternFromString(name), slot};
}

// to(src, *leading, non_blocking, copy, *, *keywords, memory_format, pin_memory)
Signature overload(std::vector<Signature::Parameter> leading,
                   std::vector<Signature::Parameter> keywords = {}) {
  std::vector all{named("src", kSrc)};
  all.insert(all.end(), leading.begin(), leading.end());
  all.insert(all.end(), {named("non_blocking", kNonBlocking), named("copy", kCopy)});
  const int positional = all.size();
  all.insert(all.end(), keywords.begin(), keywords.end());
  all.insert(all.end(), {named("memory_format", kMemoryFormat), named("pin_memory", kPinMemory)});
  return {std::move(all), positional};
}

bool is_left_out(PyObject* object) { return !object || object == Py_None; }

bool is_device(PyObject* object) {
  return THPDevice_Check(object) || PyUnicode_CheckExact(object) || PyLong_CheckExact(object);
}

c10::Device as_device(PyObject* object) {
  if (THPDevice_Check(object)) return reinterpret_cast<THPDevice*>(object)->device;
  if (PyUnicode_Check(object)) {
    if (PyUnicode_CompareWithASCIIString(object, "cpu") == 0) return c10::kCPU;
    return c10::Device(py::handle(object).cast<std::string>());
  }
  // An int is an index on the current accelerator. torch.device resolves that on every release.
  return as_device(
      py::handle(reinterpret_cast<PyObject*>(&THPDeviceType))(py::handle(object)).ptr());
}

std::optional<c10::ScalarType> as_dtype(PyObject* object) {
  if (THPDtype_Check(object)) return reinterpret_cast<THPDtype*>(object)->scalar_type;
  const auto* const type = reinterpret_cast<PyTypeObject*>(object);
  if (type == &PyFloat_Type) return c10::kDouble;
  if (type == &PyLong_Type) return c10::kLong;
  if (type == &PyBool_Type) return c10::kBool;
  if (type == &PyComplex_Type) return c10::kComplexDouble;
  return {};
}

// Each by_* function reads the device and the dtype for one overload of Tensor.to. It returns
// nothing if the arguments do not have that overload's types.
using Options = std::optional<c10::TensorOptions>;

Options by_device(const ToArguments& given) {
  const bool has_device = !is_left_out(given[kDevice]);
  const bool has_dtype = !is_left_out(given[kDtype]);
  const auto dtype = has_dtype ? as_dtype(given[kDtype]) : std::nullopt;
  if ((has_device && !is_device(given[kDevice])) || (has_dtype && !dtype)) return {};
  const auto options = c10::TensorOptions().dtype(dtype);
  return has_device ? options.device(as_device(given[kDevice])) : options;
}

Options by_dtype(const ToArguments& given) {
  const auto dtype = given[kDtype] ? as_dtype(given[kDtype]) : std::nullopt;
  return dtype ? Options(*dtype) : std::nullopt;
}

// torch takes a number in place of `other` as a CPU tensor of the widest dtype of its kind.
Options by_tensor(const ToArguments& given) {
  if (!given[kOther]) return {};
  if (THPVariable_CheckExact(given[kOther])) {
    const Tensor& other = THPVariable_Unpack(given[kOther]);
    return c10::TensorOptions(other.dtype()).device(other.device());
  }
  const auto number = as_number(given[kOther]);
  return number ? Options(c10::TensorOptions(number->type()).device(c10::kCPU)) : std::nullopt;
}

bool has_valid_flags(const ToArguments& given) {
  const auto is_flag = [](PyObject* object) { return !object || PyBool_Check(object); };
  return is_flag(given[kNonBlocking]) && is_flag(given[kCopy]) &&
         (is_left_out(given[kMemoryFormat]) || THPMemoryFormat_Check(given[kMemoryFormat]));
}

// As in torch, the first overload that fits is used. Both `other` and `tensor` are accepted as the
// keyword, since torch documents the first but parses only the second.
std::optional<Target> parse_to(PyObject* args, PyObject* kwargs, ToArguments& given) {
  static const std::pair<Signature, Options (*)(const ToArguments&)> overloads[] = {
      {overload({named("device", kDevice), named("dtype", kDtype)}), by_device},
      {overload({named("dtype", kDtype)}), by_dtype},
      {overload({named("tensor", kOther)}, {named("other", kOther)}), by_tensor},
  };
  for (const auto& [signature, options_of] : overloads) {
    given = {};
    if (!signature.bind(args, kwargs, given) || !given[kSrc] || !has_valid_flags(given)) continue;
    const Options options = options_of(given);
    if (!options) continue;
    Target target{*options, given[kNonBlocking] == Py_True, given[kCopy] == Py_True};
    if (!is_left_out(given[kMemoryFormat])) {
      target.memory_format = memory_format_argument(given[kMemoryFormat], "memory_format");
    }
    if (given[kPinMemory] && py::bool_(py::reinterpret_borrow<py::object>(given[kPinMemory]))) {
      target.options = options->pinned_memory(bool_argument(given[kPinMemory], "pin_memory"));
    }
    return target;
  }
  return {};
}

py::object run_to(PyObject* args, PyObject* kwargs) {
  ToArguments given;
  const std::optional<Target> target = parse_to(args, kwargs, given);
  if (!target || imitates_tensor(given[kSrc])) return py::none();
  const Tensor& src = tensor_argument(given[kSrc], "src");
  const bool may_be_ours = !why_overridden(given[kSrc]) && !why_foreign_thread();
  if (may_be_ours) torch::utils::maybe_initialize_device(target->options);
  if (!may_be_ours || typedcopy::why_delegated(src, *target)) {
    check_for_torch(src, *target);
    return py::none();
  }

  const Profiled event("typedcopy::to", [&] { return std::vector<c10::IValue>{src}; });
  if (is_at(src, *target)) {
    stats.count_native();
    return py::reinterpret_borrow<py::object>(given[kSrc]);
  }
  Tensor result;
  {
    const ReleaseGilIfLong released(src.numel(), src.is_cpu() && target->options.device().is_cpu());
    result = copy_to(src, *target);
  }
  return wrap(std::move(result));
}

// Whether the call is `to(src)` of an ordinary tensor. That has nothing to parse, and cannot fail.
bool asks_for_nothing(PyObject* args, PyObject* kwargs) {
  if (kwargs || PyTuple_GET_SIZE(args) != 1) return false;
  PyObject* const src = PyTuple_GET_ITEM(args, 0);
  return THPVariable_CheckExact(src) && !why_overridden(src) && !why_foreign_thread() &&
         is_ordinary(THPVariable_Unpack(src)) && !at::hasCallbacks();  // a profiler has callbacks
}

PyObject* try_to_then_fallback(PyObject* fallback, PyObject* args, PyObject* kwargs) {
  PyObject* const result = to(nullptr, args, kwargs);
  if (result != Py_None) return result;
  Py_DECREF(result);
  return PyObject_Call(fallback, args, kwargs);
}

}  // namespace

PyObject* to(PyObject*, PyObject* args, PyObject* kwargs) {
  if (asks_for_nothing(args, kwargs)) {
    stats.count_native();
    return Py_NewRef(PyTuple_GET_ITEM(args, 0));
  }
  return guarded([&] { return run_to(args, kwargs); });
}

py::object to_with_fallback(PyObject* const* args) {
  static PyMethodDef definition = method_with_keywords<try_to_then_fallback>("to");
  PyObject* const function = PyCFunction_New(&definition, args[0]);
  if (!function) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(function);
}

}  // namespace typedcopy::python

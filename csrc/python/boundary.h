// The boundary with the interpreter: calls in, errors and warnings out, and the GIL.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <torch/csrc/PyInterpreter.h>
#include <torch/csrc/autograd/python_variable.h>

#include "torch/table/table.h"

namespace typedcopy::python {

// torch's own handler holds warnings until the call is over. This one issues them at once, so a
// warning that has been made an error leaves dst untouched, as any other error does.
class Warnings : c10::WarningHandler {
 public:
  Warnings() : guard_(this) {}

  static inline py::handle issue;  // a Python function that takes the message

 private:
  void process(const c10::Warning& warning) override {
    const py::gil_scoped_acquire gil;
    issue(warning.msg());
  }

  c10::WarningUtils::WarningHandlerGuard guard_;
};

// Runs the body of a function that Python calls, and translates its exceptions and warnings.
// pybind11 could do that, but its dispatch would double the time of a small copy.
template <class Body>
PyObject* guarded(const Body& body) {
  try {
    const Warnings warnings;
    return body().release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception&) {
    torch::translate_exception_to_python(std::current_exception());
  }
  return nullptr;
}

// This overload is for a METH_FASTCALL function, and first checks the number of arguments.
template <class Body>
PyObject* guarded(Py_ssize_t count, Py_ssize_t arity, const Body& body) {
  return guarded([&] {
    TORCH_CHECK_TYPE(count == arity, "expected ", arity, " arguments, got ", count);
    return body();
  });
}

template <py::object (*F)(PyObject* const*), int Arity>
PyObject* fastcall(PyObject*, PyObject* const* args, Py_ssize_t count) {
  return guarded(count, Arity, [&] { return F(args); });
}

template <py::object (*F)(PyObject* const*), int Arity>
PyMethodDef method(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(fastcall<F, Arity>)),
          METH_FASTCALL, nullptr};
}

template <PyCFunctionWithKeywords F>
PyMethodDef method_with_keywords(const char* name) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(F)),
          METH_VARARGS | METH_KEYWORDS, nullptr};
}

// Whether an object has __torch_function__ without being a tensor, as a proxy of torch.fx does.
inline bool imitates_tensor(PyObject* object) {
  return !THPVariable_CheckExact(object) && !THPVariable_Check(object) &&
         PyObject_HasAttrString(object, "__torch_function__");
}

// The class of the mode that `torch.set_default_device` and `with torch.device(...)` enter.
inline py::handle default_device_mode;

// The mode of a default device does not count, since it only affects functions that make tensors.
inline bool is_function_mode_active() {
  if (!at::impl::torch_function_mode_enabled()) [[likely]]
    return false;
  using Modes = at::impl::PythonTorchFunctionTLS;
  for (int64_t i = 0; i < Modes::stack_len(); ++i) {
    const py::handle mode = Modes::get_stack_at(i)->ptr(getPyInterpreter());
    if (!py::type::handle_of(mode).is(default_device_mode)) return true;
  }
  return false;
}

// Gives a reason to leave a tensor to torch that only Python can see, or null. The other reasons
// are in torch/core/ownership.h.
inline const char* why_overridden(PyObject* tensor) {
  if (!THPVariable_CheckExact(tensor)) return "a subclass of Tensor";
  return is_function_mode_active() ? "a torch function mode is active" : nullptr;
}

// Taking the GIL back from a busy thread costs milliseconds, so short work keeps it.
class ReleaseGilIfLong {
 public:
  ReleaseGilIfLong(int64_t elements, bool on_host)
      : state_(elements >= (1 << 15) || !on_host ? PyEval_SaveThread() : nullptr) {}
  ReleaseGilIfLong(const ReleaseGilIfLong&) = delete;
  // A daemon thread that asks for the GIL after shutdown is ended by unwinding.
  ~ReleaseGilIfLong() noexcept(false) {
    if (state_) PyEval_RestoreThread(state_);
  }

 private:
  PyThreadState* state_;
};

}  // namespace typedcopy::python

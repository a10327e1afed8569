#include "python/operators.h"

#include "python/boundary.h"
#include "python/values.h"
#include "torch/dispatch/hooks.h"
#include "torch/ops/functors.h"
#include "torch/runtime/ownership.h"

namespace typedcopy::python {
namespace {

using c10::IValue, c10::TypeKind, ops::Operator;
using Values = c10::SmallVector<IValue, 16>;

// An argument as Python gives it. One that may be a tensor or a number is two in the schema.
struct Parameter {
  const char* name;
  TypeKind kind;
  bool is_optional;
  bool takes_number = false;

  void parse(PyObject* object, Values& values) const {
    const bool is_none = is_optional && object == Py_None;
    if (takes_number && !is_none && !THPVariable_Check(object)) {
      values.emplace_back();
      values.emplace_back(number_argument(object, name, "a number or a Tensor"));
      return;
    }
    values.push_back(is_none ? IValue() : value_of(object));
    if (takes_number) values.emplace_back();
  }

  IValue value_of(PyObject* object) const {
    switch (kind) {
      case TypeKind::TensorType: return tensor_argument(object, name);
      case TypeKind::NumberType: return number_argument(object, name, "a number");
      case TypeKind::ScalarTypeType: return dtype_argument(object, name);
      case TypeKind::MemoryFormatType: return memory_format_argument(object, name);
      case TypeKind::BoolType: return bool_argument(object, name);
      case TypeKind::IntType: return integer_argument(object, name);
      case TypeKind::ListType: return at::IntArrayRef(integers_argument(object, name));
      default: return std::string(py::str(object));
    }
  }
};

// The direct call of one operator, as a function of Python: (out or None, *arguments). It returns
// None for arguments that have to go through torch.ops.
class DirectCall {
 public:
  // Returns (the function, the operator's name, each parameter's name and whether it takes
  // numbers).
  static py::tuple expose(const Operator& op) {
    static PyMethodDef definition{
        "call", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(enter)), METH_FASTCALL,
        nullptr};
    const auto* direct = new DirectCall(op);  // for good, as the operator is
    py::list parameters;
    for (const Parameter& p : direct->parameters_)
      parameters.append(py::make_tuple(p.name, p.takes_number));
    const auto function =
        py::reinterpret_steal<py::object>(PyCFunction_New(&definition, py::capsule(direct).ptr()));
    return py::make_tuple(function, op.schema().name(), py::tuple(parameters));
  }

 private:
  explicit DirectCall(const Operator& op) : op_(op) {
    const auto& arguments = op.schema().arguments();
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (ops::is_number_of_input(op.schema(), i)) {
        parameters_.back().takes_number = true;
        continue;
      }
      const c10::TypePtr& type = arguments[i].real_type();
      const auto* optional = type->castRaw<c10::OptionalType>();
      parameters_.push_back({arguments[i].name().c_str(),
                             (optional ? optional->getElementType() : type)->kind(),
                             optional != nullptr});
    }
  }

  static PyObject* enter(PyObject* self, PyObject* const* args, Py_ssize_t count) {
    const auto& direct = *static_cast<const DirectCall*>(PyCapsule_GetPointer(self, nullptr));
    return guarded(count, 1 + direct.parameters_.size(),
                   [&] { return direct.call(args[0], args + 1); });
  }

  static bool is_foreign(PyObject* object) {
    if (THPVariable_CheckExact(object)) return why_foreign(THPVariable_Unpack(object));
    if (object == Py_None || PyFloat_CheckExact(object) || PyLong_CheckExact(object)) return false;
    return THPVariable_Check(object) || imitates_tensor(object);
  }

  py::object call(PyObject* out, PyObject* const* args) const {
    if (at::impl::torch_function_mode_enabled() || why_foreign_thread() || is_foreign(out))
      return py::none();
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i].kind == TypeKind::TensorType && is_foreign(args[i])) return py::none();
    }
    Values values;
    for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i].parse(args[i], values);
    if (out != Py_None) values.emplace_back(tensor_argument(out, "out"));

    int64_t elements = 0;
    bool on_host = true;
    for (const IValue& value : values) {
      if (!value.isTensor()) continue;
      elements = std::max(elements, value.toTensor().numel());
      on_host &= value.toTensor().is_cpu();
    }
    ops::Tensors results;
    {
      const ReleaseGilIfLong released(elements, on_host);
      out == Py_None ? void(results = op_.directly(values)) : op_.directly_into(values);
    }
    if (out != Py_None) return py::reinterpret_borrow<py::object>(out);
    if (results.size() == 1) return wrap(std::move(results[0]));
    py::tuple several(results.size());
    for (size_t i = 0; i < results.size(); ++i) several[i] = wrap(std::move(results[i]));
    return several;
  }

  const Operator& op_;
  std::vector<Parameter> parameters_;
};

// (namespace)
py::object define_builtins(PyObject* const* args) {
  ops::hooks.raise_overflow = [](const std::string& message) {
    const py::gil_scoped_acquire gil;
    PyErr_SetString(PyExc_OverflowError, message.c_str());
    throw py::error_already_set();
  };
  ops::hooks.current_level = [] {
    const py::gil_scoped_acquire gil;
    return py::module_::import("torch._C._functorch").attr("current_level")().cast<int64_t>();
  };
  ops::Builtin::define_all(py::cast<std::string>(args[0]));
  return py::none();
}

// (name) -> see DirectCall::expose
py::object builtin(PyObject* const* args) {
  return DirectCall::expose(ops::Builtin::named(py::cast<std::string>(args[0])));
}

// (namespace, locate, [(name, has bodies, schema, the gradient's schema or "")], is shipped)
// -> for each kernel, see DirectCall::expose. No library is loaded until a kernel is called.
py::object define_kernels(PyObject* const* args) {
  const auto space = py::cast<std::string>(args[0]);
  auto& libraries = *new Libraries(locator_of(args[1]), kernels::kEntryPoint);
  std::map<std::string, const Operator*, std::less<>> element_kernels;
  py::list exposed;
  for (const py::handle item : py::handle(args[2])) {
    const auto [name, has_bodies, forward, gradient] =
        item.cast<std::tuple<std::string, bool, std::string, std::string>>();
    const auto define = has_bodies ? ops::define_body_kernel : ops::define_element_kernel;
    const Operator& op = *define(libraries, exposed.size(), space, forward, gradient).forward;
    exposed.append(DirectCall::expose(op));
    if (!has_bodies) element_kernels[name] = &op;
  }
  if (args[3] == Py_True) ops::define_functor_operators(std::move(element_kernels));
  return exposed;
}

}  // namespace

PyMethodDef operator_methods[] = {
    method<define_builtins, 1>("define_builtins"),
    method<builtin, 1>("builtin"),
    method<define_kernels, 4>("define_kernels"),
    {},
};

}  // namespace typedcopy::python

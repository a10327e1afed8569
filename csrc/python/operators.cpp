#include "python/operators.h"

#include "engine/blocks/codec.h"
#include "python/boundary.h"
#include "python/values.h"
#include "torch/copy/operators.h"
#include "torch/core/ownership.h"
#include "torch/dispatch/hooks.h"
#include "torch/ops/block_format.h"
#include "torch/ops/kernel.h"

namespace typedcopy::python {
namespace {

using c10::IValue, c10::TypeKind, ops::Operator;

// The arguments of one call. Python keeps their tensors alive until the call ends, so they are only
// borrowed: to count a reference, torch may take the GIL and count one on the Python object too.
class BorrowedValues : public c10::SmallVector<IValue, 24> {
 public:
  BorrowedValues() = default;
  BorrowedValues(const BorrowedValues&) = delete;
  ~BorrowedValues() {
    for (IValue& value : *this) {
      if (value.isTensor()) value.toTensor().unsafeReleaseTensorImpl();
    }
  }

  void borrow(const Tensor& tensor) {
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    emplace_back();  // first, as this may throw
    back() = Tensor(Pointer::reclaim(tensor.unsafeGetTensorImpl()));
    elements = std::max(elements, tensor.numel());
    on_host &= tensor.is_cpu();
  }

  int64_t elements = 0;  // of the largest tensor
  bool on_host = true;
};

// A parameter of the Python function. If it takes a tensor or a number, the schema has two for it.
struct Parameter {
  const char* name;
  TypeKind kind;
  bool is_optional;
  bool takes_number = false;
  // A str is nearly always the same constant as last time, and copying one takes two allocations.
  mutable std::pair<py::object, IValue> last_text = {};

  void parse(PyObject* object, BorrowedValues& values) const {
    if (is_optional && object == Py_None) {
      values.emplace_back();
    } else if (takes_number && !is_tensor(object)) {
      values.emplace_back();
      values.emplace_back(number_argument(object, name, "a number or a Tensor"));
      return;
    } else {
      add(object, values);
    }
    if (takes_number) values.emplace_back();
  }

  void add(PyObject* object, BorrowedValues& values) const {
    const auto put = [&](auto&& value) {
      values.emplace_back(std::forward<decltype(value)>(value));
    };
    switch (kind) {
      case TypeKind::TensorType: return values.borrow(tensor_argument(object, name));
      case TypeKind::NumberType: return put(number_argument(object, name, "a number"));
      case TypeKind::ScalarTypeType: return put(dtype_argument(object, name));
      case TypeKind::MemoryFormatType: return put(memory_format_argument(object, name));
      case TypeKind::BoolType: return put(bool_argument(object, name));
      case TypeKind::IntType: return put(integer_argument(object, name));
      case TypeKind::ListType: return put(at::IntArrayRef(integers_argument(object, name)));
      default: return put(text_of(object));
    }
  }

  IValue text_of(PyObject* object) const {
    if (!PyUnicode_CheckExact(object)) return std::string(py::str(object));
    if (object != last_text.first.ptr()) {
      last_text = {py::reinterpret_borrow<py::object>(object), std::string(py::str(object))};
    }
    return last_text.second;
  }
};

// A Python function, (out or None, *arguments), that calls one operator without the dispatcher. It
// returns None if the arguments have to go through torch.ops.
class DirectCall {
 public:
  // Returns the function, and the operator's name with its namespace.
  static py::tuple expose(const Operator& op) {
    static PyMethodDef definition{
        "call", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(enter)), METH_FASTCALL,
        nullptr};
    const auto* direct = new DirectCall(op);  // never freed, like the operator itself
    const auto function =
        py::reinterpret_steal<py::object>(PyCFunction_New(&definition, py::capsule(direct).ptr()));
    return py::make_tuple(function, op.schema().name());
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
    if (object == Py_None || is_plain_number(object)) return false;
    return THPVariable_Check(object) || imitates_tensor(object);
  }

  py::object call(PyObject* out, PyObject* const* args) const {
    if (is_function_mode_active() || why_foreign_thread() || is_foreign(out)) return py::none();
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i].kind == TypeKind::TensorType && is_foreign(args[i])) return py::none();
    }
    BorrowedValues values;
    for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i].parse(args[i], values);
    if (out != Py_None) values.borrow(tensor_argument(out, "out"));

    ops::Tensors results = [&] {
      const ReleaseGilIfLong released(values.elements, values.on_host);
      if (out == Py_None) return op_.directly(values);
      op_.directly_into(values);
      return ops::Tensors();
    }();
    if (out != Py_None) return py::reinterpret_borrow<py::object>(out);
    if (results.size() == 1) return wrap(std::move(results[0]));
    py::tuple several(results.size());
    for (size_t i = 0; i < results.size(); ++i) several[i] = wrap(std::move(results[i]));
    return several;
  }

  const Operator& op_;
  std::vector<Parameter> parameters_;
};

// (namespace, [(schema, whether it has the overload `out`)])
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
  const auto space = py::cast<std::string>(args[0]);
  std::vector<ops::Builtin::Declaration> functions;
  for (const py::handle item : py::handle(args[1])) {
    const auto [schema, has_out] = item.cast<std::pair<std::string, bool>>();
    functions.push_back({schema, has_out});
  }
  ops::Builtin::define_all(space, functions);
  define_opaque_copy(space);
  return py::none();
}

// (name) -> see DirectCall::expose
py::object builtin(PyObject* const* args) {
  return DirectCall::expose(ops::Builtin::named(py::cast<std::string>(args[0])));
}

// (namespace, locate, [(has bodies, schema, the gradient's schema or "", has `out`)])
// -> for each kernel, see DirectCall::expose. No library is loaded until a kernel is called.
py::object define_kernels(PyObject* const* args) {
  const auto space = py::cast<std::string>(args[0]);
  auto& libraries = *new Libraries(locator_of(args[1]), declared_kernels::kEntryPoint);
  py::list exposed;
  for (const py::handle item : py::handle(args[2])) {
    const auto [has_bodies, forward, gradient, has_out] =
        item.cast<std::tuple<bool, std::string, std::string, bool>>();
    const auto define = has_bodies ? ops::define_body_kernel : ops::define_element_kernel;
    const Operator& op =
        *define(libraries, exposed.size(), space, forward, gradient, has_out).forward;
    exposed.append(DirectCall::expose(op));
  }
  return exposed;
}

// (namespace, locate, [{"quantize": schema, "dequantize": schema, "fake_quantize": schema}])
// -> for each format, a dict with the same keys: see DirectCall::expose
py::object define_formats(PyObject* const* args) {
  const auto space = py::cast<std::string>(args[0]);
  auto& libraries = *new Libraries(locator_of(args[1]), blocks::kEntryPoint);
  py::list exposed;
  for (const py::handle item : py::handle(args[2])) {
    py::dict functions;
    for (const auto& [function, schema] : item.cast<std::map<std::string, std::string>>()) {
      functions[function.c_str()] = DirectCall::expose(
          ops::define_format_function(libraries, exposed.size(), space, function, schema));
    }
    exposed.append(functions);
  }
  return exposed;
}

}  // namespace

PyMethodDef operator_methods[] = {
    method<define_builtins, 2>("define_builtins"),
    method<builtin, 1>("builtin"),
    method<define_kernels, 3>("define_kernels"),
    method<define_formats, 3>("define_formats"),
    {},
};

}  // namespace typedcopy::python

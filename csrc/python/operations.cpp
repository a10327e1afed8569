#include "python/operations.h"

#include "ops/body_kernel.h"
#include "ops/element_kernel.h"
#include "ops/kernel_operators.h"
#include "ops/quantize.h"
#include "ops/rearrange.h"
#include "ops/reduce.h"
#include "python/arguments.h"
#include "python/boundary.h"

namespace typedcopy::python {
namespace {

using ops::Tensors;

py::object wrap(Tensor tensor) {
  return py::reinterpret_steal<py::object>(THPVariable_Wrap(std::move(tensor)));
}

// One tensor alone, or else a tuple.
py::object wrap(const Tensors& tensors) {
  if (tensors.size() == 1) return wrap(tensors[0]);
  py::tuple result(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) result[i] = wrap(tensors[i]);
  return result;
}

// `size` is a tensor that says how long the operation takes.
template <class Operation>
py::object compute(const Tensor& size, Operation operation) {
  return wrap([&] {
    const ReleaseGilIfLong released(size.numel(), size.is_cpu());
    return operation();
  }());
}

ops::KernelLibrary& library_argument(PyObject* object) {
  return *py::reinterpret_borrow<py::capsule>(object).get_pointer<ops::KernelLibrary>();
}

// (locate) -> a library, which loads nothing until a kernel is called
py::object open_kernels(PyObject* const* args) {
  const py::handle locate = py::handle(args[0]).inc_ref();  // for good, as the library is
  return py::capsule(new ops::KernelLibrary([locate](const char* backend) {
    const py::gil_scoped_acquire gil;
    return locate(backend).cast<std::string>();
  }));
}

// (library)
py::object register_kernel_operators(PyObject* const* args) {
  ops::register_kernel_operators(library_argument(args[0]));
  return py::none();
}

// (library, name, tuple of inputs, tuple of scalars, dtype, out)
py::object call_kernel(PyObject* const* args) {
  ops::KernelLibrary& library = library_argument(args[0]);
  const auto name = py::handle(args[1]).cast<std::string_view>();
  const kernels::Kernel& kernel = library.describe(name);
  Tensors inputs;
  const Tensor* largest = nullptr;
  inputs.reserve(kernel.inputs.size());
  for (const kernels::Argument& input : kernel.inputs) {
    PyObject* const object = PyTuple_GetItem(args[2], inputs.size());
    inputs.push_back(input.optional && object == Py_None ? Tensor()
                                                         : tensor_argument(object, input.name));
    if (!largest || inputs.back().numel() > largest->numel()) largest = &inputs.back();
  }
  c10::SmallVector<c10::Scalar, 4> scalars;
  for (const kernels::Argument& scalar : kernel.scalars) {
    scalars.push_back(number_argument(PyTuple_GetItem(args[3], scalars.size()), scalar.name));
  }
  if (!kernel.outputs.empty()) {
    return compute(*largest, [&] { return ops::call_body_kernel(library, name, inputs, scalars); });
  }
  const auto dtype = unless_none(dtype_argument, args[4], "dtype");
  const Tensor out = optional_tensor_argument(args[5], "out");
  return compute(*largest, [&] {
    return ops::call_element_kernel(library, name, inputs, scalars, dtype, out);
  });
}

// (x, perm, conjugate)
py::object transpose(PyObject* const* args) {
  const Tensor& x = tensor_argument(args[0], "x");
  const ops::Sizes perm = integers_argument(args[1], "perm");
  const bool conjugate = bool_argument(args[2], "conjugate");
  return compute(x, [&] { return ops::transpose(x, perm, conjugate); });
}

// (x, steps)
template <Tensor (*Operation)(const Tensor&, at::IntArrayRef)>
py::object with_steps(PyObject* const* args) {
  const Tensor& x = tensor_argument(args[0], "x");
  const ops::Sizes steps = integers_argument(args[1], "steps");
  return compute(x, [&] { return Operation(x, steps); });
}

// (x, block_size, coarsening)
py::object reduce(PyObject* const* args) {
  const Tensor& x = tensor_argument(args[0], "x");
  const auto block_size = unless_none(integer_argument, args[1], "block_size");
  const auto coarsening = unless_none(integer_argument, args[2], "coarsening");
  return compute(x, [&] { return ops::reduce(x, block_size, coarsening); });
}

ops::Term term_argument(PyObject* object, const char* name) {
  if (THPVariable_Check(object)) return {THPVariable_Unpack(object)};
  return {{}, unless_none(number_argument, object, name)};
}

// (src, dtype, scale, bias, overflow, rounding, seed, memory_format, out); the modes by number
py::object convert(PyObject* const* args) {
  const Tensor& src = tensor_argument(args[0], "src");
  const auto dtype = unless_none(dtype_argument, args[1], "dtype");
  const ops::ConvertOptions options{term_argument(args[2], "scale"),
                                    term_argument(args[3], "bias"),
                                    ops::Overflow(integer_argument(args[4], "overflow")),
                                    ops::Rounding(integer_argument(args[5], "rounding")),
                                    uint64_t(integer_argument(args[6], "seed")),
                                    memory_format_argument(args[7], "memory_format"),
                                    optional_tensor_argument(args[8], "out")};
  return compute(src, [&] { return ops::convert(src, dtype, options); });
}

// (src, dtype, block)
py::object quantize(PyObject* const* args) {
  const Tensor& src = tensor_argument(args[0], "src");
  const c10::ScalarType dtype = dtype_argument(args[1], "dtype");
  const auto block = unless_none(integers_argument, args[2], "block");
  return compute(src, [&] { return ops::quantize(src, dtype, block); });
}

// (q, scale, dtype, block, out)
py::object dequantize(PyObject* const* args) {
  const Tensor& q = tensor_argument(args[0], "q");
  const ops::Term scale = term_argument(args[1], "scale");
  const auto dtype = unless_none(dtype_argument, args[2], "dtype");
  const auto block = unless_none(integers_argument, args[3], "block");
  const Tensor out = optional_tensor_argument(args[4], "out");
  return compute(q, [&] { return ops::dequantize(q, scale, dtype, block, out); });
}

}  // namespace

PyMethodDef operation_methods[] = {
    method<open_kernels, 1>("open_kernels"),
    method<register_kernel_operators, 1>("register_kernel_operators"),
    method<call_kernel, 6>("call_kernel"),
    method<transpose, 3>("transpose"),
    method<with_steps<ops::stride>, 2>("stride"),
    method<with_steps<ops::inflate>, 2>("inflate"),
    method<reduce, 3>("reduce"),
    method<convert, 9>("convert"),
    method<quantize, 3>("quantize"),
    method<dequantize, 5>("dequantize"),
    {},
};

}  // namespace typedcopy::python

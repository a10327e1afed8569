"""The schemas of a declared kernel's torch operators. torch/ops/ reads arguments in this order."""

from collections.abc import Iterable

from ..model import BodyKernel, ElementKernel, Kernel

# Keywords that torch's schemas add to Python's. A declared name never starts with an underscore.
_KEYWORDS = ("Ellipsis", "NoneType")


def _schema(name: str, arguments: Iterable[str], results: int = 1) -> str:
    returned = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    return f"{name}({', '.join(arguments)}) -> {returned}"


def _argument(type: str, name: str) -> str:
    return f"{type} {'_' * (name in _KEYWORDS)}{name}"


def schemas(kernel: Kernel, name: str) -> tuple[str, str]:
    """Of the operator with that name, and of its gradient, which is empty if there is none."""
    parameters = [_argument("Scalar", parameter.name) for parameter in kernel.parameters]
    if isinstance(kernel, ElementKernel):
        return _element_schemas(kernel, name, parameters)
    return _body_schemas(kernel, name, parameters)


def _element_schemas(kernel: ElementKernel, name: str, parameters: list[str]) -> tuple[str, str]:
    inputs = [f"{_argument('Tensor?', x.name)}, Scalar? _{x.name}_number" for x in kernel.inputs]
    which = "Tensor grad", "int _input", "ScalarType _declared", "ScalarType dtype"
    gradient = _schema(f"{name}_gradient", [*inputs, *parameters, *which])
    forward = _schema(name, [*inputs, *parameters, "ScalarType? dtype"])
    return forward, gradient if any(kernel.backward) else ""


def _body_schemas(kernel: BodyKernel, name: str, parameters: list[str]) -> tuple[str, str]:
    inputs, outputs = [x.name for x in kernel.inputs], [y.name for y in kernel.outputs]
    arguments = [
        *(_argument("Tensor?", tensor) for tensor in inputs + outputs),
        *(f"Tensor? grad_{output}" for output in outputs),
        *(f"SymInt[] _{tensor}_sizes" for tensor in inputs + outputs),
        *parameters,
        "ScalarType _declared",
    ]
    gradient = _schema(f"{name}_gradient", arguments, len(inputs))
    tensors = [_argument("Tensor", input) for input in inputs]
    return _schema(name, tensors + parameters, len(outputs)), gradient if kernel.backward else ""

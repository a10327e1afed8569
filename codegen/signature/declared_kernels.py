"""The function of a declared kernel, and the operator that gives its gradients."""

from ..model import BodyKernel, Complex, ElementKernel, Kernel
from .record import (
    COMPLEX,
    DTYPE,
    OUT,
    REAL,
    TENSOR,
    Argument,
    ArgumentType,
    Signature,
    optional,
    paragraphs,
    schema_of,
    tensor_or,
)


def _number(kernel: Kernel) -> ArgumentType:
    return COMPLEX if any(isinstance(type.format, Complex) for type in kernel.types) else REAL


def _parameters(kernel: Kernel) -> list[Argument]:
    return [
        Argument(each.name, _number(kernel), ... if each.default is None else each.default)
        for each in kernel.parameters
    ]


def _summary(kernel: Kernel, returned: str, facts: list[str], differentiable: list[str]) -> str:
    types = [f"Declared for {', '.join(type.dtype for type in kernel.types)}."]
    types += [f"`{input.name}` is {input.type.dtype}." for input in kernel.inputs if input.type]
    gradients = "It has no gradient."
    if differentiable:
        gradients = f"Gradients reach {', '.join(differentiable)}."
    details = paragraphs(" ".join([*types, *facts, gradients]))
    return f"{kernel.doc or f'Returns {returned}.'}\n\n{details}"


def _of_element_kernel(kernel: ElementKernel) -> Signature:
    operand = tensor_or(_number(kernel))
    inputs = [
        Argument(input.name, operand)
        if input.fallback is None
        else Argument(input.name, optional(operand), None)
        for input in kernel.inputs
    ]
    summary = _summary(
        kernel,
        f"`{' '.join(kernel.forward.text.split())}`",
        ["Inputs broadcast, and may be numbers. The result is cast to `dtype` or put in `out`."],
        [input.name for input, code in zip(kernel.inputs, kernel.backward) if code],
    )
    keywords = Argument("dtype", optional(DTYPE), None), OUT
    positional = *inputs, *_parameters(kernel)
    return Signature(kernel.name, summary, positional, keywords, is_elementwise=True)


def _of_body_kernel(kernel: BodyKernel) -> Signature:
    inputs = [Argument(input.name, TENSOR) for input in kernel.inputs]
    summary = _summary(
        kernel,
        ", ".join(f"`{output.name}`" for output in kernel.outputs),
        [f"`{input.name}` has rank {len(input.shape)}." for input in kernel.inputs],
        [input.name for input in kernel.inputs] if kernel.backward else [],
    )
    positional = *inputs, *_parameters(kernel)
    return Signature(kernel.name, summary, positional, results=len(kernel.outputs))


def signature(kernel: Kernel) -> Signature:
    if isinstance(kernel, ElementKernel):
        return _of_element_kernel(kernel)
    return _of_body_kernel(kernel)


def gradient_schema(kernel: Kernel, operator: str) -> str:
    """The schema of the operator for the kernel's gradients. It is empty if there are none."""
    name = f"{operator}_gradient"
    if isinstance(kernel, ElementKernel):
        arguments = [argument.in_schema for argument in signature(kernel).positional]
        arguments += ["Tensor grad", "int _input", "ScalarType _declared", "ScalarType dtype"]
        return schema_of(name, arguments) if any(kernel.backward) else ""
    outputs = [output.name for output in kernel.outputs]
    tensors = [*(input.name for input in kernel.inputs), *outputs]
    arguments = [Argument(tensor, optional(TENSOR)).in_schema for tensor in tensors]
    arguments += [f"Tensor? grad_{output}" for output in outputs]
    arguments += [f"SymInt[] _{tensor}_sizes" for tensor in tensors]
    arguments += [parameter.in_schema for parameter in _parameters(kernel)]
    arguments.append("ScalarType _declared")
    return schema_of(name, arguments, len(kernel.inputs)) if kernel.backward else ""

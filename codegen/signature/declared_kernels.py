"""The function of a declared kernel, and the operator that gives its gradients."""

from dataclasses import replace

from ..model import BodyKernel, Complex, ElementKernel, Floating, Input, Kernel, Parameter
from .record import (
    COMPLEX,
    DTYPE,
    GENERATOR,
    INT,
    OUT,
    REAL,
    ROUNDING,
    TENSOR,
    Argument,
    ArgumentType,
    Sharding,
    Signature,
    optional,
    paragraphs,
    schema_of,
    tensor_or,
    updated,
)

_AT_RANDOM = """`rounding="stochastic"` rounds each value that is stored in a narrower float up or
down, so that its mean is exact. It draws one number from `generator`."""


def _number(kernel: Kernel, argument: Input | Parameter) -> ArgumentType:
    formats = [type.format for type in ([argument.type] if argument.type else kernel.types)]
    if any(isinstance(format, Complex) for format in formats):
        return COMPLEX
    is_whole = argument.type and not isinstance(argument.type.format, Floating)
    return INT if is_whole else REAL


def _parameters(kernel: Kernel) -> list[Argument]:
    return [
        Argument(x.name, tensor_or(_number(kernel, x)), ... if x.default is None else x.default)
        for x in kernel.parameters
    ]


def _summary(kernel: Kernel, returned: str, facts: list[str], differentiable: list[str]) -> str:
    types = [f"Declared for {', '.join(type.dtype for type in kernel.types)}."]
    arguments: list[Input | Parameter] = [*kernel.inputs, *kernel.parameters]
    types += [f"`{each.name}` is {each.type.dtype}." for each in arguments if each.type]
    does = []
    if kernel.updates:
        does.append(f"Updates {', '.join(f'`{x.name}`' for x in kernel.updates)} in place.")
    if returned:
        does.append(f"Returns {returned}.")
    gradients = "It has no gradient."
    if differentiable:
        gradients = f"Gradients reach {', '.join(differentiable)}."
    details = paragraphs(" ".join([*types, *facts, gradients]))
    return f"{kernel.doc or ' '.join(does)}\n\n{details}"


def _unhidden(keyword: Argument, kernel: ElementKernel) -> Argument:
    """A kernel's own names come first, so the keyword gets underscores until it is free."""
    taken = {x.name for x in kernel.inputs} | {x.name for x in kernel.parameters}
    while keyword.name in taken:
        keyword = replace(keyword, name=f"{keyword.name}_")
    return keyword


def _read_input(kernel: ElementKernel, input: Input) -> Argument:
    operand = tensor_or(_number(kernel, input))
    if input.fallback is None:
        return Argument(input.name, operand)
    return Argument(input.name, optional(operand), None)


def _of_element_kernel(kernel: ElementKernel) -> Signature:
    inputs = [
        Argument(input.name, updated(i)) if input.is_updated else _read_input(kernel, input)
        for i, input in enumerate(kernel.inputs)
    ]
    results = (" ".join(kernel.forward.text.split()),) if kernel.results is None else kernel.results
    keywords = [_unhidden(x, kernel) for x in (replace(ROUNDING, doc=_AT_RANDOM), GENERATOR)]
    facts = ["Inputs broadcast, and may be numbers."]
    if len(results) == 1 and not kernel.updates:
        keywords = [Argument("dtype", optional(DTYPE), None), *keywords, OUT]
        facts.append("The result is cast to `dtype` or put in `out`.")
    elif results:
        keywords = [Argument("dtype", optional(DTYPE), None), *keywords]
        facts.append("Each result is cast to `dtype`.")
    summary = _summary(
        kernel,
        ", ".join(f"`{result}`" for result in results),
        facts,
        [input.name for input, code in zip(kernel.inputs, kernel.backward) if code],
    )
    positional = *inputs, *_parameters(kernel)
    return Signature(
        kernel.name, summary, positional, tuple(keywords), len(results), Sharding.ELEMENTS
    )


def _of_body_kernel(kernel: BodyKernel) -> Signature:
    inputs = [
        Argument(input.name, updated(i) if input.is_updated else TENSOR)
        for i, input in enumerate(kernel.inputs)
    ]
    summary = _summary(
        kernel,
        ", ".join(f"`{output.name}`" for output in kernel.outputs),
        [f"`{input.name}` has rank {len(input.shape)}." for input in kernel.inputs],
        [input.name for input in kernel.inputs] if kernel.backward else [],
    )
    positional = *inputs, *_parameters(kernel)
    return Signature(kernel.name, summary, positional, (), len(kernel.outputs), Sharding.EVERYTHING)


def signature(kernel: Kernel) -> Signature:
    if isinstance(kernel, ElementKernel):
        return _of_element_kernel(kernel)
    return _of_body_kernel(kernel)


def gradient_schema(kernel: Kernel, operator: str) -> str:
    """The schema of the operator for the kernel's gradients. It is empty if there are none."""
    name = f"{operator}_gradient"
    if isinstance(kernel, ElementKernel):
        arguments = [_read_input(kernel, input).in_schema for input in kernel.inputs]
        arguments += [parameter.in_schema for parameter in _parameters(kernel)]
        arguments += [f"Tensor? {gradient}" for gradient in kernel.gradients]
        arguments += ["int _input", "ScalarType _declared", "ScalarType dtype"]
        return schema_of(name, arguments) if any(kernel.backward) else ""
    outputs = [output.name for output in kernel.outputs]
    tensors = [*(input.name for input in kernel.inputs), *outputs]
    arguments = [Argument(tensor, optional(TENSOR)).in_schema for tensor in tensors]
    arguments += [f"Tensor? grad_{output}" for output in outputs]
    arguments += [f"SymInt[] _{tensor}_sizes" for tensor in tensors]
    arguments += [parameter.in_schema for parameter in _parameters(kernel)]
    arguments.append("ScalarType _declared")
    return schema_of(name, arguments, len(kernel.inputs)) if kernel.backward else ""

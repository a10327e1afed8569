"""Declared kernels as Python functions, with their own names, defaults and docstrings."""

import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any

from ._binding import Exposed, load_binding, load_kernels
from ._build.project import Project
from ._operator import Operator
from .codegen.model import ElementKernel, Kernel
from .codegen.template import Fragment

# A real signature leaves the binding of arguments, and its errors, to Python. Only names go into
# this text, and they have been checked to be identifiers without a leading underscore.
_METHOD = Fragment("""
def ${name}(_self, ${parameters}):
    return _self._operators[${index}].call(${arguments})
""")


def _docstring(kernel: Kernel) -> str:
    facts = [f"Declared for {', '.join(type.dtype for type in kernel.types)}."]
    facts += [f"`{input.name}` is {input.type.dtype}." for input in kernel.inputs if input.type]
    if isinstance(kernel, ElementKernel):
        summary = f"Returns `{' '.join(kernel.forward.text.split())}`."
        facts.append(
            "Inputs broadcast, and may be numbers. The result is cast to `dtype` or put in `out`."
        )
        flows = [input.name for input, code in zip(kernel.inputs, kernel.backward) if code]
    else:
        summary = f"Returns {', '.join(f'`{output.name}`' for output in kernel.outputs)}."
        facts += [f"`{input.name}` has rank {len(input.shape)}." for input in kernel.inputs]
        flows = [input.name for input in kernel.inputs if kernel.backward]
    facts.append(f"Gradients reach {', '.join(flows)}." if flows else "It has no gradient.")
    return f"{kernel.doc or summary}\n\n{textwrap.fill(' '.join(facts), 88)}"


def _method(kernel: Kernel, index: int) -> Callable[..., Any]:
    names = [input.name for input in kernel.inputs] + [p.name for p in kernel.parameters]
    is_element = isinstance(kernel, ElementKernel)
    source = _METHOD(
        name=kernel.name,
        index=index,
        parameters=[*names, "*", "dtype=None", "out=None"] if is_element else names,
        arguments=["out", *names, "dtype"] if is_element else ["None", *names],
    )
    defined: dict[str, Callable[..., Any]] = {}
    exec(source, globals(), defined)  # torch.compile looks for the module of a function's globals
    method = defined[kernel.name]
    method.__doc__ = _docstring(kernel)
    method.__defaults__ = (
        *(None for input in kernel.inputs if input.fallback is not None),
        *(p.default for p in kernel.parameters if p.default is not None),
    )
    return method


class _Kernels:
    """Has a method for each kernel. A method pickles by way of its object, as no function can."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._operators = tuple(
            Operator(
                getattr(self, kernel.name),
                partial(load_binding, project),
                partial(self._expose, index),
                isinstance(kernel, ElementKernel),
            )
            for index, kernel in enumerate(project.declarations.kernels)
        )

    def _expose(self, index: int) -> Exposed:
        return load_kernels(self._project)[index]

    def __reduce__(self) -> tuple[object, ...]:
        return _kernels_of, (self._project,)


def _kernels_of(project: Project) -> _Kernels:
    kernels = enumerate(project.declarations.kernels)
    methods = {kernel.name: _method(kernel, index) for index, kernel in kernels}
    instance: _Kernels = type("Kernels", (_Kernels,), methods)(project)
    return instance


def declared_functions(project: Project) -> dict[str, Callable[..., Any]]:
    """Nothing is built or loaded until one is called."""
    kernels = _kernels_of(project)
    return {kernel.name: getattr(kernels, kernel.name) for kernel in project.declarations.kernels}

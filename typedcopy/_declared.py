"""Declared kernels as Python functions, with their own names, defaults and docstrings."""

import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any

from ._binding import Binding, open_kernels, outside_graph
from ._build.project import Project
from .codegen.model import ElementKernel, Kernel
from .codegen.template import Fragment

# A real signature leaves the binding of arguments, and its errors, to Python. Only names go into
# this text, and they have been checked to be identifiers without a leading underscore.
_FUNCTION = Fragment("""
def ${name}(${parameters}):
    return _call("${name}", (${inputs}), (${scalars}), ${options})
""")


def _docstring(kernel: Kernel) -> str:
    facts = [f"Declared for {', '.join(type.dtype for type in kernel.types)}."]
    if isinstance(kernel, ElementKernel):
        summary = f"Returns `{' '.join(kernel.forward.text.split())}`."
        facts.append("Inputs broadcast. The result is cast to `dtype`, or written to `out`.")
        flows = [input.name for input, code in zip(kernel.inputs, kernel.backward) if code]
    else:
        summary = f"Returns {', '.join(f'`{output.name}`' for output in kernel.outputs)}."
        facts += [f"`{input.name}` has rank {len(input.shape)}." for input in kernel.inputs]
        flows = [input.name for input in kernel.inputs if kernel.backward]
    facts.append(f"Gradients reach {', '.join(flows)}." if flows else "It has no gradient.")
    return f"{kernel.doc or summary}\n\n{textwrap.fill(' '.join(facts), 88)}"


def _function(kernel: Kernel, call: Callable[..., Any], module: str) -> Callable[..., Any]:
    inputs = [input.name for input in kernel.inputs]
    scalars = [scalar.name for scalar in kernel.scalars]
    is_element = isinstance(kernel, ElementKernel)
    source = _FUNCTION(
        name=kernel.name,
        parameters=[*inputs, *scalars, *(["*", "dtype=None", "out=None"] if is_element else [])],
        inputs=[*inputs, ""],
        scalars=[*scalars, ""],
        options="dtype, out" if is_element else "None, None",
    )
    namespace: dict[str, Any] = {"_call": call, "__name__": module}
    exec(source, namespace)
    function: Callable[..., Any] = namespace[kernel.name]
    function.__doc__ = _docstring(kernel)
    function.__defaults__ = (
        *(None for input in kernel.inputs if input.fallback is not None),
        *(scalar.default for scalar in kernel.scalars if scalar.default is not None),
    )
    return function


def declared_functions(
    project: Project, binding: Callable[[], Binding], module: str
) -> dict[str, Callable[..., Any]]:
    """Nothing is built or loaded until one is called."""
    library = cache(lambda: open_kernels(project, binding()))

    @outside_graph
    def call(*arguments: object) -> Any:
        return binding().module.call_kernel(library(), *arguments)

    return {kernel.name: _function(kernel, call, module) for kernel in project.declarations.kernels}

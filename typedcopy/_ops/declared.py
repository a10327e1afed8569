"""Declared kernels as Python functions, with their own names, defaults and docstrings."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .._binding import Exposed, load_binding, load_kernels
from .._build.project import Project
from ..codegen.model import ElementKernel, Kernel
from ..codegen.write.kernel_functions import docstring, source
from .operator import Operator


def _method(kernel: Kernel, index: int) -> Callable[..., Any]:
    defined: dict[str, Callable[..., Any]] = {}
    # torch.compile looks for the module of a function's globals.
    exec(source(kernel, index), globals(), defined)
    method = defined[kernel.name]
    method.__doc__ = docstring(kernel)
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

"""Declared block formats as Python objects, each with functions of its own."""

import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from .._binding import Exposed, load_binding, load_formats
from .._build.project import Project
from ..codegen.write.format_functions import description, functions
from .casts import seed_for
from .operator import Operator

# What the generated source uses, in the globals that it runs in.
_USED = Literal, torch, Tensor, seed_for


class Format:
    """A block format. Nothing is built or loaded until one of its functions is called."""

    quantize: Callable[..., tuple[Tensor, ...]]
    dequantize: Callable[..., Tensor]
    fake_quantize: Callable[..., Tensor]

    def __init__(self, project: Project, index: int) -> None:
        self._project, self._index = project, index
        binding = partial(load_binding, project)
        self._quantize = Operator(self.quantize, binding, partial(self._expose, 0), is_random=True)
        self._dequantize = Operator(self.dequantize, binding, partial(self._expose, 1))
        self._fake_quantize = Operator(
            self.fake_quantize, binding, partial(self._expose, 2), is_random=True
        )

    def _expose(self, function: int) -> Exposed:
        return load_formats(self._project)[self._index][function]

    def __reduce__(self) -> tuple[object, ...]:
        return _format_of, (self._project, self._index)

    def __repr__(self) -> str:
        return f"<block format {type(self).__name__}>"


def _format_of(project: Project, index: int) -> Format:
    declared = project.declarations.formats[index]
    methods = functions(declared)
    members: dict[str, Any] = {}
    for function in methods:
        # torch.compile looks for the module of a function's globals.
        exec(function.source, globals(), members)
        members[function.name].__doc__ = function.doc
    facts = textwrap.fill(description(declared), 88)
    members["__doc__"] = f"{declared.doc or 'A block format.'}\n\n{facts}"
    instance: Format = type(declared.name, (Format,), members)(project, index)
    for function in methods:  # torch 2.11 traces a shortcut only if its class has it
        setattr(type(instance), function.name, getattr(instance, function.name))
    return instance


def declared_formats(project: Project) -> dict[str, Format]:
    formats = enumerate(project.declarations.formats)
    return {format.name: _format_of(project, index) for index, format in formats}

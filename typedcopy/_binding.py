"""Loads a project's compiled module, building it if need be."""

import importlib.util
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from ._build import cuda
from ._build.ninja import BuildError
from ._build.project import Project
from .codegen.model import Backend, Declarations

NEWEST_TESTED_TORCH = (2, 16, 0)  # by tools/check_releases


@dataclass(frozen=True)
class Binding:
    module: ModuleType
    path: Path
    declarations: Declarations
    isa: str
    cache_bytes: int
    scalars: frozenset[str]  # those of the declared ones that this torch has
    # The (dst, src) scalar types whose casts go to torch. None if this torch needed no comparing.
    differing: Sequence[tuple[str, str]] | None


def _is_newer_than_tested() -> bool:
    release = re.findall(r"\d+", torch.__version__)[:3]
    return tuple(map(int, release)) > NEWEST_TESTED_TORCH


def describe_pairs(pairs: Sequence[tuple[str, str]], most: int | None = None) -> str:
    names = [f"{src} to {dst}" for dst, src in pairs]
    rest = len(names[most:]) if most else 0
    return ", ".join(names[:most]) + (f" and {rest} more" if rest else "")


def _device_library(backend: Backend, build: Callable[[Backend, Sequence[str]], Path]) -> Path:
    if backend.device != "cuda":
        return build(backend, ())
    if cuda.is_rocm():
        raise BuildError(cuda.NO_ROCM)
    # Without a compiler, a library for another GPU is worth a try: it may be compatible.
    return build(backend, cuda.visible_architectures() if cuda.nvcc() else ())


def _backend(project: Project, name: str) -> Backend:
    return next(backend for backend in project.declarations.backends if backend.name == name)


def _locate_kernels(project: Project, isa: str, name: str) -> str:
    """Called by the binding at a backend's first kernel: see KernelLibrary."""
    backend = _backend(project, name)
    if backend.is_host:
        return str(project.declared_for_cpu(isa))
    return str(_device_library(backend, project.declared_for_device))


def _locate(project: Project, name: str, problem: str | None) -> str:
    """Called by the binding at a backend's first copy: see Locator in devices.h."""
    backend = _backend(project, name)
    if backend.header and not problem:
        try:
            return str(_device_library(backend, project.device))
        except BuildError as error:
            problem = str(error)
    if problem:
        can_build = backend.device == "cuda" and not cuda.is_rocm()
        mend = " Then run `typedcopy build --cuda`." if can_build else ""
        warnings.warn(f"typedcopy leaves {name} copies to torch, as {problem}.{mend}", stacklevel=3)
    return ""


def load_binding(project: Project) -> Binding:
    path = project.binding()
    spec = importlib.util.spec_from_file_location("_binding", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    try:
        isa, cache_bytes, scalars = module.initialize(partial(_locate, project))
    except RuntimeError as error:  # the declarations or TYPEDCOPY_ISA do not fit this machine
        raise BuildError(str(error)) from None
    differing = module.audit() if _is_newer_than_tested() else None
    if differing:
        warnings.warn(
            f"torch {torch.__version__} is newer than typedcopy knows, and gives other values in "
            f"some casts, which are therefore left to it: {describe_pairs(differing, most=4)}",
            stacklevel=2,
        )
    declarations = project.declarations
    return Binding(module, path, declarations, isa, cache_bytes, frozenset(scalars), differing)


def open_kernels(project: Project, binding: Binding) -> object:
    """A handle for the project's declared kernels. Each backend's are built at their first call."""
    return binding.module.open_kernels(partial(_locate_kernels, project, binding.isa))


def outside_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes torch.compile break its graph at a call, and not trace it.

    `torch.compiler.disable` alone would import the compiler, which takes a second.
    """

    def call(*arguments: object) -> Any:
        if is_dynamo_compiling():
            return torch.compiler.disable(function)(*arguments)  # type: ignore[no-untyped-call]
        return function(*arguments)

    return call


def operations(binding: Callable[[], Binding]) -> Callable[..., Any]:
    """Calls the compiled module's kernels and fused casts, by name."""
    return outside_graph(lambda name, *arguments: getattr(binding().module, name)(*arguments))

"""Loads a project's compiled module, building it if need be."""

import importlib.util
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

import torch

from ._build import cuda
from ._build.ninja import BuildError
from ._build.project import Project
from .codegen.model import Backend, Declarations


@dataclass(frozen=True)
class Binding:
    module: ModuleType
    path: Path
    declarations: Declarations
    isa: str
    cache_bytes: int
    scalars: frozenset[str]  # those of the declared ones that this torch has


def _device_library(project: Project, backend: Backend) -> Path:
    if backend.device != "cuda":
        return project.device(backend)
    if torch.version.hip:
        raise BuildError("this torch is built for ROCm")
    # Without a compiler, a library for another GPU is worth a try: it may be compatible.
    wanted = cuda.visible_architectures() if cuda.nvcc() else []
    return project.find_device(backend, wanted) or project.device(backend, cuda.architectures())


def _locate(project: Project, name: str, problem: str | None) -> str:
    """Called by the binding at a backend's first copy: see Locator in devices.h."""
    backend = next(backend for backend in project.declarations.backends if backend.name == name)
    if backend.header and not problem:
        try:
            return str(_device_library(project, backend))
        except BuildError as error:
            problem = str(error)
    if problem:
        mend = " Then run `typedcopy build --cuda`." if backend.device == "cuda" else ""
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
    return Binding(module, path, project.declarations, isa, cache_bytes, frozenset(scalars))

"""A module from a user's own declarations."""

import os
import warnings
from pathlib import Path
from types import ModuleType

import torch

from . import _forks
from ._absent import absent_scalars
from ._binding import Binding
from ._build.project import Project
from ._casts import FusedCasts
from ._declared import declared_functions
from ._interface import Interface
from ._kernels import shipped_kernels
from .codegen.load_kernels import MODULE_NAMES

_modules: dict[object, tuple[ModuleType, Binding]] = {}
_loading = _forks.Lock()


def _module(project: Project) -> tuple[ModuleType, Binding]:
    interface, name = Interface(project), project.path.stem
    isa, casts = interface.binding().isa, FusedCasts(interface.binding)
    if project.declarations.kernels:
        project.declared_for_cpu(isa)  # now, so that a mistake in the code shows now

    module, kernels = ModuleType(name), ModuleType(f"{name}.kernels")
    vars(kernels).update(shipped_kernels(project, interface.binding, kernels.__name__))
    for public in set(MODULE_NAMES) - {"kernels"}:
        setattr(module, public, getattr(casts if hasattr(casts, public) else interface, public))
    vars(module).update(declared_functions(project, interface.binding, name), kernels=kernels)
    return module, interface.binding()


def load(path: str | os.PathLike[str]) -> ModuleType:
    """Generates, builds and imports the declarations of a YAML file, or of a folder of them.

    The module has a function for each declared kernel. It also has `copy_`, `to`, `convert`,
    `kernels` and the like, for the declared backends and types; where the files declare none,
    those are the shipped ones. The build is cached, and repeated when the files change.

    This compiles and runs the code that the declarations hold or name: load only what you trust.
    """
    project = Project.cached(Path(path).expanduser().absolute())
    # CUDA's waits for its first use, since the machine may have neither a GPU nor nvcc.
    backends = [b for b in project.declarations.backends if b.header and b.device != "cuda"]
    key = (*map(project.device, backends), project.binding(), project.declarations.kernels)
    with _loading:
        if key not in _modules:
            _modules[key] = _module(project)
        module, binding = _modules[key]
    for scalar in absent_scalars(project.path, binding):
        warnings.warn(
            f"{project.path}: {scalar.name} is left out, "
            f"as torch {torch.__version__} has no dtype {scalar.dtype}",
            stacklevel=2,
        )
    return module

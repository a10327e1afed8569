"""A module from a user's own declarations."""

import os
import warnings
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch

from . import __all__ as PUBLIC_NAMES
from . import _forks
from ._absent import absent_scalars
from ._binding import declared_dtypes, load_formats, load_kernels
from ._build.project import Project
from ._build.sections import FORMATS, KERNELS
from ._ops import families
from ._ops.interface import Interface


class _Module(ModuleType):
    """Unlike other modules, it can be pickled, and so be part of a model."""

    def __init__(self, project: Project) -> None:
        super().__init__(project.path.stem)
        self._interface = interface = Interface(project)
        isa = interface.binding().isa
        if project.declarations.kernels:
            project.section_for_cpu(KERNELS, isa)  # so that a mistake in the code shows now
            load_kernels(project)
        if project.declarations.formats:
            project.section_for_cpu(FORMATS, isa)
            load_formats(project)

        self.dtypes = SimpleNamespace(**interface.binding().dtypes)
        self.formats = ModuleType(f"{self.__name__}.formats")
        for declarer in project.with_shipped_kernels(), project:
            vars(self.formats).update(families.formats(declarer))
        self.kernels = ModuleType(f"{self.__name__}.kernels")
        vars(self.kernels).update(families.shipped_kernels(project))
        vars(self).update({n: getattr(interface, n) for n in PUBLIC_NAMES if hasattr(interface, n)})
        vars(self).update(families.fused_casts(project))
        vars(self).update(families.own_kernels(project))  # last, so that a user's name wins

    def __reduce__(self) -> tuple[object, ...]:
        return _module, (self._interface.project,)


_modules: dict[object, _Module] = {}
_loading = _forks.Lock()


def _module(project: Project) -> _Module:
    declared_dtypes(project)  # it may raise, which is better done ahead of a build
    # CUDA's library is built only at first use, since the machine may have neither a GPU nor nvcc.
    for backend in project.declarations.backends:
        if backend.header and backend.device != "cuda":
            project.device(backend)
    key = project.namespace, project.declarations.kernels, project.declarations.formats
    with _loading:
        if key not in _modules:
            _modules[key] = _Module(project)
    return _modules[key]


def load(path: str | os.PathLike[str]) -> ModuleType:
    """Generates, builds and imports the declarations of a YAML file, or of a folder of them.

    The module has a function for each declared kernel, and its `formats` has each declared format
    and the shipped ones. It also has `copy_`, `to`, `convert`, `kernels` and the like, for the
    declared backends and types; where the files declare none, those are the shipped ones. Its
    `dtypes` has the dtype of each scalar type, also of one that torch lacks. The build is cached,
    and repeated when the files change.

    This compiles and runs the code that the declarations hold or name: load only what you trust.
    """
    project = Project.cached(Path(path).expanduser().absolute())
    module = _module(project)
    for scalar in absent_scalars(project.path, module._interface.binding()):
        warnings.warn(
            f"{project.path}: {scalar.name} is left out, "
            f"as torch {torch.__version__} has no dtype {scalar.dtype}; a type of up to "
            "8 bits can be declared without one",
            stacklevel=2,
        )
    return module

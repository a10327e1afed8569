"""Loads a project's compiled module, building it if need be."""

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch  # noqa: F401  (the module links to torch's libraries, which this loads)

from ._build.ninja import BuildError
from ._build.project import Project
from .codegen.model import Declarations


@dataclass(frozen=True)
class Binding:
    module: ModuleType
    path: Path
    declarations: Declarations
    isa: str
    cache_bytes: int
    scalars: frozenset[str]  # those of the declared ones that this torch has


def load_binding(project: Project) -> Binding:
    path = project.binding()
    spec = importlib.util.spec_from_file_location("_binding", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    try:
        isa, cache_bytes, scalars = module.initialize()
    except RuntimeError as error:  # the declarations or TYPEDCOPY_ISA do not fit this machine
        raise BuildError(str(error)) from None
    return Binding(module, path, project.declarations, isa, cache_bytes, frozenset(scalars))

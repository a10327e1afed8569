"""A table from a user's own declarations."""

import os
import threading
from pathlib import Path
from types import ModuleType

from ._build.project import Project
from ._interface import Interface

_modules: dict[tuple[Path, ...], ModuleType] = {}
_loading = threading.Lock()


def load(path: str | os.PathLike[str]) -> ModuleType:
    """Generates, builds and imports the table of a YAML file, or of a folder of them.

    The module has `copy_`, `to`, `foreach_copy_`, `table`, `explain` and `stats`. A section
    that is left out is the shipped one. The build is cached, and repeated when the files change.

    This compiles and runs the headers that the declarations name, so load only what you trust.
    """
    project = Project.cached(Path(path).expanduser().absolute())
    # CUDA's waits for its first copy, since the machine may have neither a GPU nor nvcc.
    backends = [b for b in project.declarations.backends if b.header and b.device != "cuda"]
    libraries = (*map(project.device, backends), project.binding())
    with _loading:
        if libraries not in _modules:
            interface = Interface(project)
            interface.binding()
            module = _modules[libraries] = ModuleType(project.path.stem)
            for name in Interface.PUBLIC:
                setattr(module, name, getattr(interface, name))
        return _modules[libraries]

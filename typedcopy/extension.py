"""For the setup.py of a package that brings kernels, formats or scalar types of its own.

setup(
    ext_modules=[DeclaredExtension("stencils.ops", "ops.yaml")],
    cmdclass={"build_ext": BuildDeclarations},
)
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, FileError

from . import __all__ as PUBLIC_NAMES
from ._build import libraries
from ._build.cache import PREBUILT
from ._build.project import Project, headers_of
from ._build.toolchain.ninja import BuildError
from .codegen.read import load
from .codegen.read.document import DeclarationError
from .codegen.write import stubs

__all__ = ["BuildDeclarations", "DeclaredExtension"]

_NOT_IN_A_MODULE = {"accelerate", "get_include", "load"}
_MODULE = f"""\
{stubs.BANNER}
import typedcopy as _typedcopy

_public = {{k: v for k, v in vars(_typedcopy.load(__path__[0])).items() if k[0] != "_"}}
__all__ = list(_public)
globals().update(_public)
"""


class DeclaredExtension(Extension):
    """A module that has what `typedcopy.load(declarations)` would give, compiled ahead of time.

    `name` is its full name, and `declarations` a YAML file or a folder of them.
    """

    def __init__(self, name: str, declarations: str | os.PathLike[str]) -> None:
        self.declarations = Path(declarations)
        try:
            super().__init__(name, list(map(str, _sources(self.declarations))))
        except DeclarationError as error:
            raise SystemExit(f"error: {error}") from None


class BuildDeclarations(build_ext):
    """Builds each DeclaredExtension for every instruction set, and other extensions as usual."""

    def run(self) -> None:
        every = self.extensions
        for extension in self._declared():
            try:
                self._build(extension)
            except (BuildError, DeclarationError) as error:
                raise CompileError(str(error)) from None
        self.extensions = [item for item in every if not isinstance(item, DeclaredExtension)]
        super().run()

    def get_outputs(self) -> list[str]:
        folders = map(self._folder, self._declared())
        files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
        return [*super().get_outputs(), *map(str, files)]

    def _declared(self) -> list[DeclaredExtension]:
        extensions = self.distribution.ext_modules or ()
        return [item for item in extensions if isinstance(item, DeclaredExtension)]

    def _folder(self, extension: DeclaredExtension) -> Path:
        """The module is a package, in the place of the usual shared library."""
        library = Path(self.get_ext_fullpath(extension.name))
        return library.with_name(extension.name.rpartition(".")[2]).absolute()

    def _build(self, extension: DeclaredExtension) -> None:
        folder, work = self._folder(extension), Path(self.build_temp, extension.name).absolute()
        if folder.exists() and not _is_generated(folder):
            raise FileError(f"{folder} would be replaced by {extension.name}; rename one of them")
        project = Project(extension.declarations.absolute(), work / "work", work, exact=True)
        built = [library.build() for library in _own_libraries(project)]

        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        common = set(PUBLIC_NAMES) - _NOT_IN_A_MODULE
        texts = stubs.package(project.declarations, load.load(), common)
        for name, text in {"__init__.py": _MODULE, **texts, "py.typed": ""}.items():
            (folder / name).write_text(text, "utf-8")
        for source in map(Path, extension.sources):
            copy = folder / source.relative_to(_home(extension.declarations))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, copy)
        libraries.place(built, folder / PREBUILT.name)


def _home(declarations: Path) -> Path:
    return declarations if declarations.is_dir() else declarations.parent


def _sources(declarations: Path) -> list[Path]:
    """The YAML, and the headers of backends that typedcopy does not bring."""
    home, sources = _home(declarations), load.files(declarations)
    for backend in load.load(declarations).backends:
        if backend.header and not backend.header.is_relative_to(load.SOURCES.resolve()):
            if not backend.header.is_relative_to(home.resolve()):
                raise DeclarationError(f"{backend.header} must lie in {home} to be packaged")
            sources += [home / path.relative_to(home.resolve()) for path in headers_of(backend)]
    return list(dict.fromkeys(sources))


def _own_libraries(project: Project) -> Iterator[libraries.Library]:
    """The libraries that the package must bring, since typedcopy does not."""
    devices = libraries.listed_devices(project)
    if project.has_shipped_table:
        return libraries.of_sections(project, devices)
    return libraries.of(project, devices)


def _is_generated(folder: Path) -> bool:
    module = folder / "__init__.py"
    return module.is_file() and module.read_bytes().startswith(stubs.BANNER.encode())

"""The sections of the declarations that have libraries of their own, apart from the table's."""

from collections.abc import Callable, Sized
from dataclasses import dataclass
from pathlib import Path

from ..codegen.model import Declarations
from . import recipes
from .toolchain.ninja import Artifact


@dataclass(frozen=True)
class Section:
    """A section is compiled once for each instruction set, and once for each device."""

    name: str  # in the YAML, and in the model
    library: str
    recipe: Callable[[Path, recipes.Toolchain, bool], Artifact]

    def of(self, declarations: Declarations) -> Sized:
        entries: Sized = getattr(declarations, self.name)
        return entries


KERNELS = Section("kernels", "declared.so", recipes.declared)
FORMATS = Section("formats", "formats.so", recipes.formats)
ALL = KERNELS, FORMATS

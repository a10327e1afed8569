"""Finds a library by its key, or else generates the sources and builds it."""

import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .._forks import cached_property
from .._terminal import escaped
from ..codegen.model import Declarations
from ..codegen.read import load
from ..codegen.write import emit, output
from . import store
from .cache import PREBUILT, own_folders, writing
from .toolchain import host, ninja
from .toolchain.programs import BuildError, identity

Recipe = Callable[[Path], ninja.Artifact]  # takes the folder of the generated sources
Link = Callable[[Path, Sequence[Path]], ninja.Artifact]  # and the libraries that go into it


def report(line: str) -> None:
    print(f"typedcopy: {escaped(line)}", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Builder:
    path: Path  # of the declarations
    workspace: Path  # generated sources and objects
    results: Path  # finished libraries
    given: Declarations | None = None  # in place of what the files say
    # Whether a library must come from the present toolchain and flags, which a run does not need.
    exact: bool = False

    @cached_property
    def declarations(self) -> Declarations:
        return self.given or load.load(self.path)

    def _find_by(self, maker: str, name: str, key: str, serves: store.Test = bool) -> Path | None:
        """Searches all folders: a key covers all of a library's inputs, so any match serves."""
        # An author's package has its libraries beside its declarations: see extension.py.
        folders = [self.results, self.path / PREBUILT.name, *own_folders()]
        return store.find(folders, name, key, maker, serves)

    def _find(self, name: str, key: str, serves: store.Test = bool) -> Path | None:
        """Finds a library that this process can load, from any toolchain. Starts no compiler."""
        found = self._find_by(f"{host.variant(platform.machine())}_*", name, key, serves)
        return found or self._find_by(f"{host.PLAIN}_*", name, key, serves)

    def _archive(self, name: str, key: str, folder: str, recipe: Recipe) -> Path:
        return self._library(name, key, folder, recipe, tools=lambda: identity(host.archiver()))

    def _linked(self, name: str, key: str, folder: str, link: Link, parts: Sequence[Path]) -> Path:
        # The parts may come from an earlier toolchain, so the result's identity has their names.
        names = " ".join(part.name for part in parts)
        return self._library(name, key, folder, lambda g: link(g, parts), tools=lambda: names)

    def build(self, folder: str, recipe: Recipe) -> Path:
        """Builds a library that has no key. It stays in the workspace, and ninja updates it."""
        with writing(self.workspace):
            return self._build(recipe, self.workspace / folder, host.identity())

    def _library(
        self,
        name: str,
        key: str,
        folder: str,
        recipe: Recipe,
        tools: Callable[[], str] = str,  # identifies the tools other than the compiler
        pattern: str = "",  # a glob, if libraries with other keys serve too
    ) -> Path:
        pattern = pattern or key
        if not self.exact and (found := self._find(name, pattern)):
            return found
        toolchain, target = store.digest([host.identity(), tools()]), host.target()
        if not self.exact and target != platform.machine():
            raise BuildError(f"CXX compiles for {target}, but this is {platform.machine()}")
        variant = host.variant(target)
        maker = f"{variant}_{toolchain}"
        folder += "" if variant == host.PLAIN else f"-{variant}"

        def is_preferred(library: Path) -> bool:
            return library == self._find_by(f"{variant}_*", name, pattern)

        if (found := self._find_by(maker, name, pattern)) and is_preferred(found):
            return found
        with writing(self.workspace):
            if found := self._find_by(maker, name, pattern):
                if is_preferred(found):  # another process built it meanwhile
                    return found
                return store.place(found, self.results / folder / found.name)
            built = self._build(recipe, self.workspace / folder, toolchain)
            return store.publish(built, self.results / folder, key, maker)

    def _build(self, recipe: Recipe, folder: Path, toolchain: str) -> Path:
        generated = self.workspace / "generated"
        output.write(emit.emit(self.declarations), generated, owned=True)
        library = recipe(generated)
        report(f"building {library.name} in {folder}; later runs reuse it")
        if ignored := host.ignored_flags():
            report(f"ignoring {' '.join(ignored)}, which could change values or break the build")
        return ninja.run(library, folder, report, toolchain)

"""The libraries of one set of declarations, and what each depends on."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from .. import _carriers
from .._forks import cached_property
from ..codegen import model
from ..codegen.model import Backend, Declarations
from ..codegen.read import load
from . import cuda, instruction_sets, recipes, store
from .builder import Builder
from .cache import folder_for
from .sections import Section
from .toolchain import flags, host, ninja
from .torches import Torch

_ENGINE_SOURCES = "scalar engine device"
_BINDING_SOURCES = f"{_ENGINE_SOURCES} torch python"


@cache
def _sources_key(folders: str) -> str:
    """Hashes the C++ in some folders, and the Python that generates and builds it."""
    patterns = [f"{folder}/**/*.*" for folder in folders.split()]
    files = [path for pattern in patterns for path in sorted(load.SOURCES.glob(pattern))]
    files += sorted(Path(model.__file__).parent.rglob("*.py"))
    builders = recipes, instruction_sets, host, cuda, flags
    files += [Path(str(module.__file__)) for module in builders]
    return store.digest(files)


def _key(folders: str, *facts: str) -> str:
    return store.digest([_sources_key(folders), platform.machine(), *facts])


def headers_of(backend: Backend) -> list[Path]:
    """Returns a backend's header, and the other headers in the same folder."""
    if not backend.header:
        return []
    beside = sorted(backend.header.parent.iterdir())
    return [backend.header, *(path for path in beside if path.suffix in (".h", ".hpp", ".cuh"))]


def _covering(architectures: Sequence[str]) -> str:
    """Returns a glob for the end of a key, matching any library with these architectures."""
    return "*" + "".join(f"{target}_*" for target in sorted(architectures))


@dataclass(frozen=True)
class Project(Builder):
    for_torch: Torch | None = None  # in place of the installed one

    @classmethod
    def cached(cls, path: Path = load.SHIPPED, exact: bool = False) -> "Project":
        folder = folder_for(path)
        return cls(path, folder / "work", folder, exact=exact)

    def with_shipped_kernels(self) -> "Project":
        """A project with these types and the shipped kernels and formats, in its own folder."""
        if self.path == load.SHIPPED:
            return self
        results = self.results.with_suffix(".shipped")
        given = load.with_shipped_kernels(self.declarations)
        return replace(self, workspace=results / "work", results=results, given=given)

    @property
    def torch(self) -> Torch:
        return self.for_torch or Torch.installed()

    @property
    def _shipped(self) -> "Project":
        """The shipped project, which owns the libraries that no declarations affect."""
        return self if self.path == load.SHIPPED else Project.cached(exact=self.exact)

    @property
    def _types_owner(self) -> "Project":
        return self._shipped if self.declarations.scalars == load.load().scalars else self

    def engine(self) -> Path:
        return self._shipped._archive("engine.a", _key(_ENGINE_SOURCES), "engine", recipes.engine)

    def moves(self) -> Path:
        return self._shipped._archive("moves.a", _key(_ENGINE_SOURCES), "moves", recipes.moves)

    def casts(self) -> Path:
        return self._types_owner._archive("casts.a", self._cpu_key, "casts", recipes.casts)

    def cpu_archives(self) -> tuple[Path, ...]:
        """All the code that runs on the CPU and does not know torch, in the linker's order."""
        return self.moves(), self.casts(), self.engine()

    def cpu(self) -> Path:
        if not self.exact and (found := self._find("cpu.so", self._cpu_key)):
            return found
        recipe = partial(recipes.cpu, key=self._cpu_key)
        parts = self.cpu_archives()
        return self._types_owner._linked("cpu.so", self._cpu_key, "cpu", recipe, parts)

    def frontend(self) -> Path:
        # g++ cannot link what clang makes of OpenMP.
        key = _key(_BINDING_SOURCES, self.torch.key, host.family())
        recipe = partial(recipes.frontend, torch=self.torch.root)
        return self._shipped._archive("frontend.a", key, f"frontend-{self.torch.key}", recipe)

    def binding(self) -> Path:
        """The extension module. The library from `cpu` must be loaded before it."""
        if not self.exact and (found := self.find_binding()):
            return found
        recipe = partial(recipes.binding, torch=self.torch.root)
        parts, folder = (self.frontend(), self.cpu(), self.engine()), f"binding-{self.torch.key}"
        return self._linked("binding.so", self._binding_key, folder, recipe, parts)

    def find_binding(self) -> Path | None:
        return self._find("cpu.so", self._cpu_key) and self._find("binding.so", self._binding_key)

    def device(self, backend: Backend, architectures: Sequence[str] = ()) -> Path:
        """The library of a device's copies. For CUDA, it has at least these architectures."""
        return self._for_device("device.so", "", backend, architectures, recipes.device)

    def find_device(self, backend: Backend) -> Path | None:
        return self._find("device.so", f"{self._device_key(backend)}*")

    def section_for_cpu(self, section: Section, isa: str) -> Path:
        def recipe(generated: Path) -> ninja.Artifact:
            return section.recipe(generated, recipes.cpu_toolchain(generated, isa), True)

        folder = f"{Path(section.library).stem}-{isa}"
        return self._library(section.library, self._section_key(section, isa), folder, recipe)

    def find_section_for_cpu(self, section: Section, isa: str) -> Path | None:
        return self._find(section.library, self._section_key(section, isa))

    def section_for_device(
        self, section: Section, backend: Backend, architectures: Sequence[str] = ()
    ) -> Path:
        def recipe(generated: Path, toolchain: recipes.Toolchain) -> ninja.Artifact:
            return section.recipe(generated, toolchain, False)

        return self._for_device(
            section.library, self._text(section), backend, architectures, recipe
        )

    def find_section_for_device(self, section: Section, backend: Backend) -> Path | None:
        key = self._device_key(backend, self._text(section))
        return self._find(section.library, f"{key}*")

    def _for_device(
        self,
        name: str,
        facts: str,
        backend: Backend,
        architectures: Sequence[str],
        make: Callable[[Path, recipes.Toolchain], ninja.Artifact],
    ) -> Path:
        key, header = self._device_key(backend, facts), backend.header
        runs = partial(cuda.runs_on, [each for each in architectures if each.startswith("sm")])
        if not self.exact and (found := self._find(name, f"{key}*", runs)):
            return found
        listed = cuda.listed_architectures() if backend.device == "cuda" else []
        targets = sorted({*architectures, *listed})

        def recipe(generated: Path) -> ninja.Artifact:
            assert header
            if backend.device == "cuda":
                return make(generated, cuda.toolchain(generated, header, targets))
            return make(generated, recipes.device_toolchain(generated, header))

        return self._library(
            name,
            key + "".join(f"{target}_" for target in targets),
            f"{Path(name).stem}-{backend.name}",
            recipe,
            tools=cuda.identity if backend.device == "cuda" else str,
            pattern=key + _covering(targets),
        )

    @cached_property
    def _table(self) -> str:
        # The headers count too, since a binding never unloads a device's library.
        backends = [
            (b.name, b.device, b.registers_copy, store.digest(headers_of(b)))
            for b in self.declarations.backends
        ]
        return repr((backends, self.declarations.densities, self.declarations.scalars))

    @cached_property
    def _binding_key(self) -> str:
        return _key(_BINDING_SOURCES, self.torch.key, self._table)

    @cached_property
    def _cpu_key(self) -> str:
        return _key(_ENGINE_SOURCES, repr(self.declarations.scalars))

    @property
    def has_shipped_table(self) -> bool:
        return self.path == load.SHIPPED or self._table == Project.cached()._table

    @cached_property
    def namespace(self) -> str:
        """The namespace of the binding's operators in torch.ops. Each table has its own."""
        return "typedcopy" if self.has_shipped_table else f"typedcopy_{self._binding_key}"

    def section_namespace(self, section: Section) -> str:
        """The namespace of the declared kernels or block formats. Every edit changes it."""
        text = self._text(section)
        if self.namespace == "typedcopy" and text == repr(section.of(load.load())):
            return "typedcopy"
        return f"typedcopy_{store.digest([self._binding_key, text])}"

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles the declarations too, since their files may be changed or missing later."""
        if self.path == load.SHIPPED:
            return Project.cached, ()
        declarations = _with_headers(self.declarations, _unanchored)
        return _restored, (self.path, declarations, _carriers.claim(declarations.scalars))

    def _text(self, section: Section) -> str:
        return repr(section.of(self.declarations))

    def _section_key(self, section: Section, isa: str) -> str:
        return _key(_ENGINE_SOURCES, self._text(section), isa)

    def _device_key(self, backend: Backend, facts: str = "") -> str:
        return _key(
            _ENGINE_SOURCES,
            repr(self.declarations.scalars),
            facts,
            store.digest(headers_of(backend)),
        )


def _with_headers(declarations: Declarations, move: Callable[[Path], Path]) -> Declarations:
    backends = (replace(b, header=b.header and move(b.header)) for b in declarations.backends)
    return replace(declarations, backends=tuple(backends))


def _unanchored(header: Path) -> Path:
    """Makes a shipped header's path relative, since it differs between installations."""
    sources = load.SOURCES.resolve()
    return header.relative_to(sources) if header.is_relative_to(sources) else header


def _restored(path: Path, declarations: Declarations, carriers: dict[str, str]) -> Project:
    _carriers.claim(declarations.scalars, carriers)
    given = _with_headers(declarations, load.SOURCES.resolve().joinpath)
    return replace(Project.cached(path), given=given)

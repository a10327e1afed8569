"""One set of declarations, and the libraries built from it."""

import os
import platform
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path

from filelock import FileLock

from ..codegen import emit, load, output
from ..codegen.model import Backend, Declarations
from . import cuda, ninja, recipes, store

PACKAGE = Path(__file__).resolve().parent.parent
PREBUILT = PACKAGE / "_prebuilt"  # what setup.py made
_BINDING_SOURCES = "core cpu device binding ops python"


def report(line: str) -> None:
    print(f"typedcopy: {line}", file=sys.stderr, flush=True)


def cache_root() -> Path:
    """In torch's extension cache. Asking torch for it would import setuptools."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    extensions = os.environ.get("TORCH_EXTENSIONS_DIR") or caches / "torch_extensions"
    return Path(extensions).absolute() / "typedcopy"


def _torch_key() -> str:
    """A binding built for another torch loads without complaint, and then misreads tensors."""
    import torch

    abi = f"{torch.compiled_with_cxx11_abi()} {sysconfig.get_config_var('SOABI')}"
    return store.digest([torch.__version__, str(torch.version.git_version), abi])


@cache
def _sources_key(folders: str) -> str:
    """Of the C++ in some folders, and of all that generates and builds it."""
    patterns = [f"{folder}/**/*.*" for folder in folders.split()]
    files = [path for pattern in patterns for path in sorted(load.SOURCES.glob(pattern))]
    files += sorted(Path(load.__file__).parent.glob("*.py"))
    return store.digest([*files, Path(recipes.__file__), Path(cuda.__file__)])


def _key(folders: str, *facts: str) -> str:
    return store.digest([_sources_key(folders), platform.machine(), *recipes.user_flags(), *facts])


def _header_key(backend: Backend) -> str:
    """Of its header, and of the others in that folder."""
    if not backend.header:
        return ""
    beside = sorted(backend.header.parent.iterdir())
    return store.digest(
        [backend.header, *(p for p in beside if p.suffix in (".h", ".hpp", ".cuh"))]
    )


def _covering(architectures: Sequence[str]) -> str:
    """The end of a key, as a pattern for any library that has these."""
    return "*" + "".join(f"{target}_*" for target in sorted(architectures))


@dataclass(frozen=True)
class Project:
    path: Path  # of the declarations
    workspace: Path  # generated sources and objects
    results: Path  # finished libraries
    given: Declarations | None = None  # in place of what the files say

    @classmethod
    def cached(cls, path: Path = load.SHIPPED) -> "Project":
        folder = cache_root() / store.digest([str(PACKAGE), str(path.resolve())])
        return cls(path, folder / "work", folder)

    @cached_property
    def declarations(self) -> Declarations:
        return self.given or load.load(self.path)

    def with_shipped_kernels(self) -> "Project":
        """The same types and backends. Its libraries of declared kernels lie apart."""
        if self.path == load.SHIPPED:
            return self
        results, declarations = self.results.with_suffix(".shipped"), self.declarations
        return Project(
            self.path, results / "work", results, load.with_shipped_kernels(declarations)
        )

    def engine(self) -> Path:
        if self.path != load.SHIPPED:
            return Project.cached().engine()
        return self._library("engine.a", _key("core cpu device"), "engine", recipes.engine)

    def kernels(self) -> Path:
        if self.path != load.SHIPPED and self.declarations.scalars == load.load().scalars:
            return Project.cached().kernels()
        key = _key("core cpu", repr(self.declarations.scalars))
        return self._library("kernels.a", key, "cpu", recipes.kernels)

    def runtime(self) -> Path:
        if self.path != load.SHIPPED:
            return Project.cached().runtime()
        key = _key(_BINDING_SOURCES, _torch_key())
        return self._library("runtime.a", key, f"runtime-{_torch_key()}", recipes.runtime)

    def binding(self) -> Path:
        if found := self.find_binding():
            return found
        archives = self.runtime(), self.engine(), self.kernels()
        folder = f"binding-{_torch_key()}"
        return self._library(
            "binding.so", self._binding_key, folder, lambda g: recipes.binding(g, archives)
        )

    def find_binding(self) -> Path | None:
        return self._find("binding.so", self._binding_key)

    def device(self, backend: Backend, architectures: Sequence[str] = ()) -> Path:
        """For CUDA, a library with at least these architectures."""
        return self._for_device("device.so", "", backend, architectures, recipes.device)

    def find_device(self, backend: Backend, architectures: Sequence[str] = ()) -> Path | None:
        return self._find("device.so", self._device_key(backend) + _covering(architectures))

    def declared_for_cpu(self, isa: str) -> Path:
        def recipe(generated: Path) -> ninja.Library:
            return recipes.declared(generated, recipes.cpu_toolchain(generated, isa), is_host=True)

        key = _key("core cpu", repr(self.declarations.kernels), isa)
        return self._library("declared.so", key, f"declared-{isa}", recipe)

    def declared_for_device(self, backend: Backend, architectures: Sequence[str] = ()) -> Path:
        recipe = partial(recipes.declared, is_host=False)
        kernels = repr(self.declarations.kernels)
        return self._for_device("declared.so", kernels, backend, architectures, recipe)

    def _for_device(
        self,
        name: str,
        facts: str,
        backend: Backend,
        architectures: Sequence[str],
        make: Callable[[Path, recipes.Toolchain], ninja.Library],
    ) -> Path:
        key, header = self._device_key(backend, facts), backend.header
        if found := self._find(name, key + _covering(architectures)):
            return found
        listed = cuda.listed_architectures() if backend.device == "cuda" else []
        targets = sorted({*architectures, *listed})

        def recipe(generated: Path) -> ninja.Library:
            assert header
            if backend.device == "cuda":
                return make(generated, cuda.toolchain(generated, header, targets))
            return make(generated, recipes.device_toolchain(generated, header))

        key += "".join(f"{target}_" for target in targets)
        return self._library(name, key, f"{Path(name).stem}-{backend.name}", recipe)

    @cached_property
    def _binding_key(self) -> str:
        # With the headers, since a binding holds on to the device libraries that it has loaded.
        backends = [
            (b.name, b.device, b.registers_copy, _header_key(b)) for b in self.declarations.backends
        ]
        declared = repr((backends, self.declarations.densities, self.declarations.scalars))
        return _key(_BINDING_SOURCES, _torch_key(), declared)

    def _device_key(self, backend: Backend, facts: str = "") -> str:
        flags = os.environ.get("NVCCFLAGS", "") if backend.device == "cuda" else ""
        scalars = repr(self.declarations.scalars)
        return _key("core device", scalars, facts, flags, _header_key(backend))

    def _find(self, name: str, key: str) -> Path | None:
        """A key says all that a library depends on, so one built for other declarations serves."""
        return store.find(chain([self.results, PREBUILT], cache_root().glob("*")), name, key)

    def _library(
        self, name: str, key: str, folder: str, recipe: Callable[[Path], ninja.Library]
    ) -> Path:
        if found := self._find(name, key):
            return found
        try:
            self.workspace.mkdir(parents=True, exist_ok=True)
            # The system frees the lock when its holder dies, so a killed build blocks nobody.
            with FileLock(self.workspace / "lock"):
                if found := self._find(name, key):  # another process built it meanwhile
                    return found
                generated = self.workspace / "generated"
                output.write(emit.emit(self.declarations), generated, owned=True)
                library = recipe(generated)
                report(f"building {name} in {self.workspace / folder}; later runs reuse it")
                built = ninja.run(library, self.workspace / folder, report)
                return store.publish(built, self.results / folder, key)
        except OSError as error:
            raise ninja.BuildError(
                f"cannot build in {self.workspace} ({error.strerror or error}): "
                "set TORCH_EXTENSIONS_DIR to a folder that can be written"
            ) from None

"""One set of declarations, and the libraries built from it."""

import os
import platform
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from ..codegen import emit, load, output
from ..codegen.model import Backend, Declarations
from . import cuda, ninja, recipes, store

PACKAGE = Path(__file__).resolve().parent.parent
PREBUILT = PACKAGE / "_prebuilt"  # what setup.py made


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


def _key(sources: str, *facts: str | Path) -> str:
    """Of the C++ in some folders, of all that generates and builds it, and of further facts."""
    patterns = [f"{folder}/**/*.*" for folder in sources.split()]
    files = [path for pattern in patterns for path in sorted(load.SOURCES.glob(pattern))]
    files += sorted(Path(load.__file__).parent.glob("*.py"))
    files += [Path(recipes.__file__), Path(cuda.__file__)]
    return store.digest([*files, platform.machine(), *recipes.user_flags(), *facts])


@dataclass(frozen=True)
class Project:
    path: Path  # of the declarations
    workspace: Path  # generated sources and objects
    results: Path  # finished libraries

    @classmethod
    def cached(cls, path: Path = load.SHIPPED) -> "Project":
        folder = cache_root() / store.digest([str(PACKAGE), str(path.resolve())])
        return cls(path, folder / "work", folder)

    @cached_property
    def declarations(self) -> Declarations:
        return load.load(self.path)

    def kernels(self) -> Path:
        if self.path != load.SHIPPED and self.declarations.scalars == load.load().scalars:
            return Project.cached().kernels()
        key = _key("core cpu device", repr(self.declarations.scalars))
        return self._library("kernels.a", key, "cpu", recipes.kernels)

    def runtime(self) -> Path:
        if self.path != load.SHIPPED:
            return Project.cached().runtime()
        key = _key("core cpu device binding python", _torch_key())
        return self._library("runtime.a", key, f"runtime-{_torch_key()}", recipes.runtime)

    def binding(self) -> Path:
        if found := self.find_binding():
            return found
        archives = self.runtime(), self.kernels()
        folder = f"binding-{_torch_key()}"
        return self._library(
            "binding.so", self._binding_key, folder, lambda g: recipes.binding(g, archives)
        )

    def find_binding(self) -> Path | None:
        return self._find("binding.so", self._binding_key)

    def device(self, backend: Backend, architectures: Sequence[str] = ()) -> Path:
        """For CUDA, a library with at least these architectures."""
        if found := self.find_device(backend, architectures):
            return found
        header, targets = backend.header, sorted(architectures)
        assert header

        def recipe(generated: Path) -> ninja.Library:
            if backend.device == "cuda":
                return cuda.library(generated, header, targets)
            return recipes.device(
                generated, header, recipes.compile(generated), recipes.link_shared()
            )

        key = self._device_key(backend) + "".join(f"{target}_" for target in targets)
        return self._library("device.so", key, backend.name, recipe)

    def find_device(self, backend: Backend, architectures: Sequence[str] = ()) -> Path | None:
        covers = "*" + "".join(f"{target}_*" for target in sorted(architectures))
        return self._find("device.so", self._device_key(backend) + covers)

    @cached_property
    def _binding_key(self) -> str:
        backends = [
            (b.name, b.device, b.registers_copy, bool(b.header)) for b in self.declarations.backends
        ]
        declared = repr((backends, self.declarations.densities, self.declarations.scalars))
        return _key("core cpu device binding python", _torch_key(), declared)

    def _device_key(self, backend: Backend) -> str:
        assert backend.header
        beside = sorted(backend.header.parent.iterdir())
        headers = [path for path in beside if path.suffix in (".h", ".hpp", ".cuh")]
        flags = os.environ.get("NVCCFLAGS", "") if backend.device == "cuda" else ""
        return _key("core device", repr(self.declarations.scalars), flags, backend.header, *headers)

    def _find(self, name: str, key: str) -> Path | None:
        return store.find([self.results, PREBUILT, Project.cached().results], name, key)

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

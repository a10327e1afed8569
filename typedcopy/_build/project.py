"""One set of declarations, and the libraries built from it."""

import os
import platform
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from ..codegen import emit, load, output
from ..codegen.model import Declarations
from . import ninja, recipes, store

PACKAGE = Path(__file__).parent.parent
PREBUILT = PACKAGE / "_prebuilt"  # what setup.py made


def report(line: str) -> None:
    print(f"typedcopy: {line}", file=sys.stderr, flush=True)


def cache_root() -> Path:
    """In torch's extension cache. Asking torch for it would import setuptools."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    extensions = os.environ.get("TORCH_EXTENSIONS_DIR") or caches / "torch_extensions"
    return Path(extensions).absolute() / "typedcopy"


def _torch_identity() -> list[str]:
    """A binding built for another torch loads without complaint, and then misreads tensors."""
    import torch

    abi = f"{torch.compiled_with_cxx11_abi()} {sysconfig.get_config_var('SOABI')}"
    return [torch.__version__, str(torch.version.git_version), abi]


def _files(folder: Path, *patterns: str) -> list[Path]:
    return sorted(path for pattern in patterns for path in folder.glob(pattern))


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

    @cached_property
    def _kernels_key(self) -> str:
        sources = _files(recipes.CSRC, "core/*.*", "cpu/**/*.*")
        generator = _files(Path(load.__file__).parent, "*.py")
        settings = [repr(self.declarations), platform.machine(), *recipes.user_flags()]
        return store.digest([*sources, *generator, Path(recipes.__file__), *settings])

    @cached_property
    def _binding_key(self) -> str:
        sources = _files(recipes.CSRC, "binding/*.*", "python/*.*")
        return store.digest([self._kernels_key, *sources, *_torch_identity()])

    def kernels(self) -> Path:
        return self._library("kernels.a", self._kernels_key, "kernels", recipes.kernels)

    def binding(self) -> Path:
        if found := self.find_binding():
            return found
        archive, folder = self.kernels(), f"torch-{store.digest(_torch_identity())}"
        return self._library(
            "binding.so", self._binding_key, folder, lambda out: recipes.binding(out, archive)
        )

    def find_binding(self) -> Path | None:
        return store.find([self.results, PREBUILT], "binding.so", self._binding_key)

    def _library(
        self, name: str, key: str, folder: str, recipe: Callable[[Path], ninja.Library]
    ) -> Path:
        if found := store.find([self.results, PREBUILT], name, key):
            return found
        try:
            with self._lock():
                if found := store.find([self.results], name, key):  # another process built it
                    return found
                report(f"building {name} in {self.workspace}; later runs reuse it")
                generated = self.workspace / "generated"
                output.write(emit.emit(self.declarations), generated)
                built = ninja.run(recipe(generated), self.workspace / folder, report)
                return store.publish(built, self.results, key)
        except OSError as error:
            raise ninja.BuildError(
                f"cannot build in {self.workspace} ({error}): "
                "set TORCH_EXTENSIONS_DIR to a folder that can be written"
            ) from None

    def _lock(self) -> FileLock:
        """The system frees it when its holder dies, so a killed build blocks nobody."""
        self.workspace.mkdir(parents=True, exist_ok=True)
        return FileLock(self.workspace / "lock")

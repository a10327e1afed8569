"""Where builds go, in which order their results are preferred, and who may write them."""

import fcntl
import glob
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import _forks
from .store import digest
from .toolchain.programs import BuildError

PACKAGE = Path(__file__).resolve().parent.parent
PREBUILT = PACKAGE / "_prebuilt"  # what setup.py made
NOWHERE = Path(os.devnull)  # the cache of a user without a home: nothing is ever found in it
NO_HOME = "there is no home directory to build in: set TORCH_EXTENSIONS_DIR to a folder"

_building = _forks.Lock()


def cache_root() -> Path:
    """A folder in torch's extension cache. Asking torch for its path would import setuptools."""
    if extensions := os.environ.get("TORCH_EXTENSIONS_DIR"):
        return Path(extensions).absolute() / "typedcopy"
    try:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError:
        return NOWHERE
    return caches.absolute() / "torch_extensions" / "typedcopy"


def _installation() -> str:
    return digest([str(PACKAGE), sys.prefix])


def folder_for(declarations: Path) -> Path:
    """Returns the build folder of some declarations, distinct for each user and environment."""
    name = digest([str(declarations.resolve()), str(os.geteuid())])
    return cache_root() / f"{_installation()}-{name}"


def own_folders() -> list[Path]:
    """This installation's build folders. Another's libraries may need a different libstdc++."""
    root = cache_root()
    return [PREBUILT, *(root / name for name in glob.glob(f"{_installation()}-*", root_dir=root))]


@contextmanager
def writing(workspace: Path) -> Iterator[None]:
    """Locks out other threads and processes, and turns an OSError into a BuildError."""
    if workspace.is_relative_to(NOWHERE):
        raise BuildError(NO_HOME)
    try:
        workspace.mkdir(parents=True, exist_ok=True)
        with _building, (workspace / "lock").open("a") as file:
            try:
                # This lock ends with its process, and unlike `flock` a fork does not inherit it.
                fcntl.lockf(file, fcntl.LOCK_EX)
            except OSError as error:
                raise BuildError(
                    f"cannot lock a file in {workspace} ({error.strerror}): "
                    "set TORCH_EXTENSIONS_DIR to a folder on a file system that has locks"
                ) from None
            yield
    except OSError as error:
        cause = ": ".join(map(str, filter(None, (error.filename, error.strerror or error))))
        raise BuildError(
            f"cannot build in {workspace} ({cause}): "
            "set TORCH_EXTENSIONS_DIR to a folder that can be written"
        ) from None

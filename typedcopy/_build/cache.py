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
    """In torch's extension cache. Asking torch for it would import setuptools."""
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
    """No two users or environments write to the same one."""
    name = digest([str(declarations.resolve()), str(os.geteuid())])
    return cache_root() / f"{_installation()}-{name}"


def own_folders() -> list[Path]:
    """Those of this installation. Another's libraries may need that environment's libstdc++."""
    root = cache_root()
    return [PREBUILT, *(root / name for name in glob.glob(f"{_installation()}-*", root_dir=root))]


@contextmanager
def writing(workspace: Path) -> Iterator[None]:
    """Keeps other threads and processes out, and words the file system's errors."""
    if workspace.is_relative_to(NOWHERE):
        raise BuildError(NO_HOME)
    try:
        workspace.mkdir(parents=True, exist_ok=True)
        with _building, (workspace / "lock").open("a") as file:
            try:
                # It ends with its holder, and unlike `flock` does not pass to a forked child.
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

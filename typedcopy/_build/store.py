"""Finished libraries, named by what went into them and by what came out.

`casts-<key>-<maker>-<checksum>.a` was built from the sources that hash to the key, so a stale
library is never found. The maker stands for the toolchain and its flags. The file appears by one
rename, and its checksum is verified, so a broken one is never found either.
"""

import glob
import hashlib
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

Test = Callable[[str], bool]  # takes the name of a library's file


def digest(parts: Iterable[str | Path | bytes]) -> str:
    """Hashes texts, and the contents of files."""
    state = hashlib.sha256()
    for part in parts:
        data = part.read_bytes() if isinstance(part, Path) else part
        state.update(hashlib.sha256(os.fsencode(data)).digest())
    return state.hexdigest()[:16]


def find(
    folders: Iterable[Path], name: str, key: str, maker: str = "*", serves: Test = bool
) -> Path | None:
    """Returns the newest match in any subfolder. The key and the maker may be glob patterns.

    A file may be another user's, or be replaced meanwhile. What cannot be read is passed over.
    """
    stem, suffix = name.split(".")
    times = {}
    for folder in folders:
        for match in glob.glob(f"*/{stem}-{key}-{maker}-*.{suffix}", root_dir=folder):
            with suppress(OSError):
                times[folder / match] = (folder / match).stat().st_mtime_ns
    for path in sorted(times, key=times.__getitem__, reverse=True):
        with suppress(OSError):
            if serves(path.name) and path.stem.endswith(digest([path])):
                return path
    return None


def publish(library: Path, folder: Path, key: str, maker: str) -> Path:
    name = f"{library.stem}-{key}-{maker}-{digest([library])}{library.suffix}"
    return place(library, folder / name)


def place(library: Path, path: Path) -> Path:
    """Installs a library and deletes its earlier builds. A process that loaded one keeps it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(".partial")
    partial.write_bytes(library.read_bytes())
    partial.replace(path)
    for earlier in path.parent.glob(f"{path.name.partition('-')[0]}-*{path.suffix}"):
        if earlier != path:
            earlier.unlink(missing_ok=True)
    return path

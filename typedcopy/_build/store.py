"""Finished libraries, named by what went into them and by what came out.

`kernels-<key>-<checksum>.a` was built from the inputs that hash to the key, so a stale library is
never found. It appears by one rename, and its checksum is verified, so neither is a broken one.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from ..codegen.output import write_if_changed


def digest(parts: Iterable[str | Path | bytes]) -> str:
    """Of texts, and of files by their contents."""
    state = hashlib.sha256()
    for part in parts:
        data = part.read_bytes() if isinstance(part, Path) else part
        state.update(hashlib.sha256(data.encode() if isinstance(data, str) else data).digest())
    return state.hexdigest()[:16]


def find(folders: Iterable[Path], name: str, key: str) -> Path | None:
    """In any subfolder. The key may be a glob pattern."""
    stem, suffix = name.split(".")
    for folder in folders:
        for path in folder.glob(f"*/{stem}-{key}-*.{suffix}"):
            if path.stem.endswith(digest([path])):
                return path
    return None


def publish(library: Path, folder: Path, key: str) -> Path:
    """Replaces any earlier build. A process that has loaded that one keeps it."""
    content = library.read_bytes()
    path = folder / f"{library.stem}-{key}-{digest([content])}{library.suffix}"
    folder.mkdir(parents=True, exist_ok=True)
    write_if_changed(path, content)
    for earlier in folder.glob(f"{library.stem}-*{library.suffix}"):
        if earlier != path:
            earlier.unlink()
    return path

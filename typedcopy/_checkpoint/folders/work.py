"""The hidden folder in which a cast is written, and from which a later run resumes.

    lock            held by every rank of the run that is writing
    recipe.json     the options and the source, which a later run must share in order to resume
    run-N/
        drafts/     files that are being written
        marks/      for each draft, how many of its tiles have reached the disk
        written/    whole files

Each run draws a new N. A process that is left from an earlier run opens its files by the old name,
so it can do no harm, even if somebody has deleted its lock.
"""

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path, PurePosixPath

from ..errors import CastError, trying_to
from ..storage.config import read_json

UNFINISHED, RECIPE = ".typedcopy-unfinished", "recipe.json"
_OWN_NAMES = re.compile(r"lock|recipe\.(json|draft)|run-\d+|discarded|\.nfs\w+")


@dataclass(frozen=True)
class Recipe:
    options: str
    release: str
    appearance: str  # a digest of what the source looks like, and of what is planned for it
    identity: str  # a digest that differs even for a faithful copy of the source

    def looks_like(self, other: "Recipe") -> bool:
        own = self.options, self.release, self.appearance
        return own == (other.options, other.release, other.appearance)


@dataclass(frozen=True)
class Output:
    """A file of the result."""

    original: Path
    size: int
    mode: int  # before the umask
    is_copy: bool


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def has_size(path: Path, size: int) -> bool:
    return path.is_file() and path.stat().st_size == size


def make_folder_like(original: Path, path: Path) -> None:
    """Makes a folder with the original's permissions, plus full access for its owner."""
    path.mkdir(original.stat().st_mode & 0o777 | 0o700, exist_ok=True)


@dataclass(frozen=True)
class Draft:
    path: Path
    size: int
    _mark: Path
    _written: Path

    def resume(self, header: bytes) -> int:
        """Returns the number of tiles that an earlier run has written."""
        if has_size(self.path, self.size) and self._mark.exists():
            tiles = self._mark.read_bytes()
            return int(tiles) if tiles.isdigit() else 0  # a crash can leave it empty, or all zeros
        self._mark.unlink(missing_ok=True)
        self.path.write_bytes(header)
        os.truncate(self.path, self.size)
        return 0

    def mark(self, tiles: int) -> None:
        flush(self.path)
        # Dropping the flushed pages keeps a large result from evicting the rest of the page cache.
        with self.path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._mark.write_text(str(tiles))

    def finish(self) -> None:
        flush(self.path)
        self.path.rename(self._written)


@dataclass(frozen=True)
class Run:
    """The files of the run that is writing."""

    path: Path
    source: Path  # SRC, whose folders' permissions are copied

    @property
    def written(self) -> Path:
        return self.path / "written"

    def _place(self, kind: str, name: str) -> Path:
        """Makes a file's folders, but never `self.path`, which would revive a finished run."""
        (self.path / kind).mkdir(exist_ok=True)
        for folder in reversed(PurePosixPath(name).parents[:-1]):
            make_folder_like(self.source / folder, self.path / kind / folder)
        return self.path / kind / name

    def draft(self, name: str, output: Output) -> Draft:
        with trying_to("write", self.path / "drafts" / name):
            path, mark, written = (self._place(x, name) for x in ("drafts", "marks", "written"))
            path.touch(output.mode | 0o600)
        return Draft(path, output.size, mark, written)

    def copy(self, name: str, output: Output) -> None:
        draft = self.draft(name, output)
        with trying_to(f"copy {output.original} to", draft.path):
            shutil.copyfile(output.original, draft.path)
            draft.finish()

    def keep_only(self, names: set[str]) -> None:
        for folder in self.path / "drafts", self.written:
            for path in list(folder.rglob("*")):
                if path.is_file() and path.relative_to(folder).as_posix() not in names:
                    path.unlink()


class WorkFolder:
    def __init__(self, path: Path, dst: Path) -> None:
        self.path, self._dst = path, dst

    def check_is_ours(self) -> None:
        """Raises if the folder holds anything foreign, since a cast deletes all that is in it."""
        if not os.path.lexists(self.path):
            return
        if self.path.is_symlink() or not self.path.is_dir():
            raise CastError(f"{self.path} is a link or a file, and not a cast's folder: remove it")
        for path in self.path.rglob("*"):
            if path.is_symlink():
                raise CastError(f"{path} is a link, which no cast makes: remove it")
        if not (self.path / RECIPE).exists():
            for name in os.listdir(self.path):
                if not _OWN_NAMES.fullmatch(name):
                    raise CastError(f"{self.path / name} is not part of a cast: remove it")

    def recipe(self) -> Recipe | None:
        if not (self.path / RECIPE).exists():
            return None
        saved = read_json(self.path / RECIPE)  # which may come from any release
        return Recipe(*(str(saved.get(each.name)) for each in fields(Recipe)))

    def bytes_held(self) -> int:
        return sum(512 * path.stat().st_blocks for path in self.path.rglob("*") if path.is_file())

    def run_path(self, number: int) -> Path:
        return self.path / f"run-{number}"

    def earlier_run(self) -> Path | None:
        return next(self.path.glob("run-*"), None)

    @contextmanager
    def locked(self, is_first: bool) -> Iterator[None]:
        """The first rank locks exclusively, to rule out another run. Then all share the lock."""
        with trying_to("write", self._dst):
            lock = (self.path / "lock").open("a+")  # over NFS, a shared lock needs to read
        with lock:
            with trying_to("lock", self.path):
                try:
                    if is_first:
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise CastError(f"another cast is writing {self._dst}") from None
            yield

    def _discard(self, run: Path) -> None:
        """Renames a run before deleting it, so that nothing writes to or resumes half of it."""
        shutil.rmtree(self.path / "discarded", ignore_errors=True)
        run.rename(self.path / "discarded")
        shutil.rmtree(self.path / "discarded", ignore_errors=True)

    def start(self, recipe: Recipe, number: int) -> None:
        """Takes over the earlier run's files, if they are sure to come from the same source."""
        earlier = self.earlier_run()
        if earlier and self.recipe() == recipe:
            earlier.rename(self.run_path(number))
            return
        if earlier:
            self._discard(earlier)
            flush(self.path)
        draft = self.path / "recipe.draft"
        draft.write_text(json.dumps(asdict(recipe)))
        flush(draft)
        draft.rename(self.path / RECIPE)
        self.run_path(number).mkdir()

    def remove(self, run: Run) -> bool:
        """Returns False, removing nothing, if a later run or another rank took the files."""
        try:
            self._discard(run.path)
        except FileNotFoundError:
            return False
        (self.path / RECIPE).unlink()
        shutil.rmtree(self.path, ignore_errors=True)
        return True

    def remove_if_unused(self) -> None:
        if os.listdir(self.path) == ["lock"]:
            shutil.rmtree(self.path, ignore_errors=True)

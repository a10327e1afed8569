"""DST, which never looks finished before it is.

A cast is written in a hidden work folder, and moved out once every file is whole. From the first
move until the work folder is gone, an empty *receipt* lies beside it. The receipt is named for the
recipe, and tells a later run that the files in DST are its own.
"""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import CannotResume, CastError, trying_to
from ..ranks import Ranks
from .inventory import Inventory
from .job import Job
from .work import UNFINISHED, Run, WorkFolder, flush, has_size, make_folder_like


def file_name(path: Path, inventory: Inventory) -> str | None:
    """The name of DST if it is one file. Refuses a DST that cannot go with this SRC."""
    real = Path(os.path.realpath(path))
    is_file = path.suffix == ".safetensors" and not path.is_dir()
    if is_file and not inventory.is_one_file:
        raise CastError(f"{path} names a file, but {inventory.path} is a folder and needs one")
    sources = {inventory.path}
    if not inventory.is_one_file:  # whose folders may be links to other places
        sources |= {(inventory.path / name).parent for name in inventory.copies}
        sources |= {file.parent for model in inventory.models.values() for file in model.paths}
    if any(real.is_relative_to(source.resolve()) for source in sources):
        raise CastError(f"{path} lies in the source {inventory.path}, which is never written")
    return real.name if is_file else None


class Destination:
    def __init__(self, path: Path, file_name: str | None, job: Job) -> None:
        self.path, self._file_name, self._job = path, file_name, job
        real = Path(os.path.realpath(path))
        self.folder = real.parent if file_name else real
        work_name = f".{file_name}{UNFINISHED}" if file_name else UNFINISHED
        self._work = WorkFolder(self.folder / work_name, path)
        digest = hashlib.sha256(repr(job.recipe).encode()).hexdigest()
        self._receipt = self.folder / f"{work_name}-{digest[:16]}"
        self._new_folders = [x for x in (self.folder, *self.folder.parents) if not x.exists()]
        # What is moved out of the work folder: the files and folders at the top of DST.
        self._entries = list(dict.fromkeys(name.partition("/")[0] for name in job.outputs))

    # Checks, which write nothing

    def _moved(self) -> set[str]:
        """The entries that an earlier run of this cast moved into DST, if none is lost."""
        if not self._receipt.exists():
            return set()
        run = self._work.earlier_run()
        waiting = {x for x in self._entries if run and (run / "written" / x).exists()}
        moved = {x for x in self._entries if x not in waiting and (self.folder / x).exists()}
        return moved if len(waiting | moved) == len(self._entries) else set()

    def _check_vacant(self) -> None:
        present = set(os.listdir(self.folder)) if self.folder.exists() else set()
        present -= {self._work.path.name, self._receipt.name, "lost+found", *self._moved()}
        if self._file_name in present:
            raise CastError(f"{self.path} already exists")
        if present and not self._file_name:
            raise CastError(f"{self.path} already holds {min(present)}: name a new or empty folder")

    def _check_recipe(self) -> None:
        earlier, recipe = self._work.recipe(), self._job.recipe
        if earlier is None or earlier.looks_like(recipe):
            return
        if earlier.options != recipe.options:
            difference = f"with {earlier.options}: repeat those options"
        else:
            difference = "of another source, or by another release: restore that"
        raise CastError(
            f"{self.path} is an unfinished cast {difference}, or delete {self._work.path}"
        )

    def _check_space(self) -> None:
        needed = 0 if self._moved() else self._job.bytes_written - self._work.bytes_held()
        nearest = next(filter(Path.exists, (self.folder, *self.folder.parents)))
        if needed > (free := shutil.disk_usage(nearest).free):
            raise CastError(f"{self.path} needs {needed:,} bytes, but its disk has {free:,} free")

    def check(self) -> None:
        with trying_to("write", self.path):
            if self.folder.exists() and not self.folder.is_dir():
                raise CastError(f"{self.folder} is a file, and not a folder")
            self._work.check_is_ours()
            self._check_recipe()
            self._check_vacant()
            self._check_space()

    # Writing

    def _make_folders(self) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        if self._job.inventory.is_one_file:
            self.folder.mkdir(exist_ok=True)
        else:
            make_folder_like(self._job.inventory.path, self.folder)
        self._work.path.mkdir(exist_ok=True)

    def _start(self, held: ExitStack) -> int:
        """Starts a run on the first rank, and returns the run's number."""
        with trying_to("write", self.path):
            self._make_folders()
            held.enter_context(self._work.locked(is_first=True))
            try:
                self.check()  # again, now that no other run can begin
            except CastError:
                self._work.remove_if_unused()
                raise
            if not self._moved():
                self._receipt.unlink(missing_ok=True)
            self._work.start(self._job.recipe, number := secrets.randbits(62))
        return number

    def _join(self, run: Run, held: ExitStack) -> None:
        """Joins a later rank to the run. It must share the first's files, source and options."""
        recipe = self._work.recipe()
        if not run.path.exists() or recipe is None:
            raise CastError(f"{self.path} is not on a file system that all ranks share")
        if not recipe.looks_like(self._job.recipe):
            raise CastError(f"the ranks that write {self.path} differ in their source or options")
        held.enter_context(self._work.locked(is_first=False))

    @contextmanager
    def claimed(self, team: Ranks) -> Iterator[Run]:
        """Removes the work folder at the end, unless a later run could resume from it."""
        with ExitStack() as held:
            number = team.from_first(self._start(held) if team.is_first else 0)
            run = Run(self._work.run_path(number), self._job.inventory.path)
            if not team.is_first:
                self._join(run, held)
            team.wait()
            try:
                yield run
            except CannotResume:
                held.close()
                self._abandon(run)
                raise
        team.wait()  # NFS cannot remove a folder while the lock in it is open
        if team.is_first:
            self._clean_up(run)
        team.wait()

    def is_being_moved(self) -> bool:
        """Whether an earlier run wrote everything, and was stopped after it began to move it."""
        return self._receipt.exists()

    def _seal(self, run: Run) -> None:
        """Checks that every file is whole, and removes permissions that only writing needed."""
        for name, output in self._job.outputs.items():
            path = run.written / name
            if not (path.is_file() if output.is_copy else has_size(path, output.size)):
                raise CastError(f"{name} was removed from {self._work.path}: run the cast again")
            if lent := 0o600 & ~output.mode:
                path.chmod(path.stat().st_mode & ~lent)
        for folder in {(run.written / name).parent for name in self._job.outputs}:
            flush(folder)

    def publish(self, run: Run) -> None:
        with trying_to("write", self.path):
            self._check_vacant()
            if not self.is_being_moved():
                self._seal(run)
                self._receipt.touch(exist_ok=False)
                flush(self.folder)
            moved = self._moved()
            for name in self._entries:
                if name not in moved:
                    (run.written / name).rename(self.folder / name)
            flush(self.folder)

    def _clean_up(self, run: Run) -> None:
        with trying_to("write", self.path):
            if self._work.remove(run):
                self._receipt.unlink(missing_ok=True)

    def _abandon(self, run: Run) -> None:
        self._clean_up(run)
        with suppress(OSError):  # unless somebody has put a file there meanwhile
            for folder in self._new_folders:
                folder.rmdir()

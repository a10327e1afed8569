"""Tells one shard from another, without reading the whole of it."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from ..errors import trying_to

SAMPLES, SAMPLE_BYTES = 64, 1 << 14


@dataclass(frozen=True)
class Stamp:
    size: int
    modified: int
    sample: str  # a digest of pieces that are spread over the file
    inode: int
    changed: int  # the time that the kernel keeps for the inode, which no program can set

    @property
    def appearance(self) -> tuple[int, int, str]:
        """Facts that any machine sees, also in a copy that keeps times. They may miss an edit."""
        return self.size, self.modified, self.sample

    @property
    def identity(self) -> tuple[int, int]:
        """Facts that stay the same only while this very file is untouched."""
        return self.inode, self.changed

    def is_still_true_of(self, path: Path) -> bool:
        # The inode is not compared, since some network file systems renumber files that are in use.
        now = stamp(path)
        return (now.appearance, now.changed) == (self.appearance, self.changed)


def stamp(path: Path) -> Stamp:
    with trying_to("read", path), path.open("rb") as file:
        status, digest = os.fstat(file.fileno()), hashlib.sha256()
        for offset in range(0, status.st_size, max(SAMPLE_BYTES, status.st_size // SAMPLES)):
            digest.update(os.pread(file.fileno(), SAMPLE_BYTES, offset))
    return Stamp(
        size=status.st_size,
        modified=status.st_mtime_ns,
        sample=digest.hexdigest(),
        inode=status.st_ino,
        changed=status.st_ctime_ns,
    )

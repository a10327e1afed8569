"""What stops a cast. Each message is one sentence that names a file or a tensor."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

INSTALL_THE_EXTRA = "pip install 'typedcopy[checkpoints]'"


class CastError(Exception):
    pass


class CannotResume(CastError):
    """What has been written is of no use to a later run."""


class UnfitValues(CannotResume):
    """Found only while streaming, and bound to happen again with the same options."""


@contextmanager
def trying_to(verb: str, path: Path) -> Iterator[None]:
    """Words the file system's errors, most of which do not know their file."""
    try:
        yield
    except OSError as error:
        raise CastError(f"cannot {verb} {path}: {error.strerror or error}") from None

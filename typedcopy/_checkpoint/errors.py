"""What stops a cast. Each message is one sentence that names a file or a tensor."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

INSTALL_THE_EXTRA = "pip install 'typedcopy[checkpoints]'"


class CastError(Exception):
    """A checkpoint cannot be read or cast."""


class CannotResume(CastError):
    """An error after which a later run cannot use what has been written."""


class UnfitValues(CannotResume):
    """The weights hold values that these options cannot cast. It shows only while streaming."""


@contextmanager
def trying_to(verb: str, path: Path) -> Iterator[None]:
    """Turns an OSError into a CastError that names the file, which most OSErrors do not."""
    try:
        yield
    except OSError as error:
        raise CastError(f"cannot {verb} {path}: {error.strerror or error}") from None

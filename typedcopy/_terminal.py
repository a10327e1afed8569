"""Prints text that quotes the user's files, and so may hold any character."""

import sys
from typing import TextIO


class UsageError(Exception):
    """The options of a command cannot work."""


class CheckFailed(Exception):
    """A command that checks something has found it wrong."""


def escaped(line: str) -> str:
    """Escapes the characters that a terminal would obey, or that reorder the text around them."""
    if line.isprintable():
        return line
    return "".join(x if x.isprintable() or x == "\t" else ascii(x)[1:-1] for x in line)


def show(*lines: str, file: TextIO | None = None) -> None:
    """Prints each text as one line, and escapes what the terminal's encoding lacks."""
    file = file or sys.stdout
    encoding = file.encoding or "utf-8"  # a StringIO has none
    for line in lines:
        print(escaped(line).encode(encoding, "backslashreplace").decode(encoding), file=file)

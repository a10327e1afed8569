"""Starting other programs, and telling one from another."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ... import _forks
from ..store import digest


class BuildError(RuntimeError):
    """A build that could not start or did not finish."""


def start(
    command: Sequence[str], folder: Path | None = None, environment: Mapping[str, str] = {}
) -> "subprocess.Popen[str]":
    """Starts a program whose output and errors come through one pipe."""
    try:
        # A child forked just now would keep the pipe's other end open, and we would wait for it.
        with _forks.postponed:
            return subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]}: {error.strerror}") from None


def ask(command: Sequence[str], *question: str) -> str:
    """What a program prints, in words that do not depend on the locale."""
    with start([*command, *question], environment={"LC_ALL": "C"}) as process:
        answer = process.communicate()[0]
    if process.returncode:
        lines = [line for line in answer.splitlines() if line.strip() and not line.startswith("#")]
        errors = [line for line in lines if "error" in line]
        cause = [*errors, *lines, f"it exits with status {process.returncode}"][0]
        raise BuildError(f"`{shlex.join(command)}` does not work: {cause.strip()}")
    return answer


def executables(command: Sequence[str]) -> list[str]:
    """The programs in a command. There are several if it has a launcher, as `ccache g++` has."""
    return [os.path.abspath(path) for path in map(shutil.which, command) if path]


def identity(command: Sequence[str]) -> str:
    """Hashes the version, to see an upgrade behind a wrapper, and the file, to see an edit."""
    files = [Path(path).resolve() for path in executables(command)]
    readable = [file for file in files if os.access(file, os.R_OK)]
    return digest([*command[1:], *map(str, files), *readable, ask(command, "--version")])

"""Runs compilers through ninja: in parallel, and only for what changed."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import ninja

from ..codegen.output import write_if_changed
from .store import digest

Progress = Callable[[str], object]

_STEP = "step: "
_INTACT = "objects.checksums"
_RULES = """\
rule compile
  command = $compiler -MD -MF $out.d -c $in -o $out
  description = compiling $label
  depfile = $out.d
  deps = gcc
rule link
  command = {link}
  description = linking $out"""


class BuildError(RuntimeError):
    """A build that could not start or did not finish."""


@dataclass(frozen=True)
class Object:
    source: Path
    command: Sequence[str]  # the compiler and its flags
    variant: str = ""  # tells apart the objects of one source
    label: str = ""  # for progress, if not the name of the source

    @property
    def name(self) -> str:
        return ".".join(
            filter(None, (self.source.parent.name, self.source.name, self.variant, "o"))
        )


@dataclass(frozen=True)
class Library:
    name: str
    objects: Sequence[Object]
    command: str  # of the shell, with $in and $out
    archives: Sequence[Path] = ()


def compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise BuildError(
            f"there is no C++ compiler named {command[0]!r}: install g++ 12 or later, "
            "or name another in CXX"
        )
    return command


def quoted(words: Sequence[str | Path]) -> str:
    """Words as part of a command in a ninja file."""
    return shlex.join(map(str, words)).replace("$", "$$")


def _path(path: str | Path) -> str:
    return re.sub(r"[$ :]", r"$\g<0>", str(path))


def _build_file(library: Library) -> bytes:
    lines = [_RULES.format(link=library.command)]
    for item in library.objects:
        label = (item.label or item.source.name) + (f" for {item.variant}" if item.variant else "")
        lines += [
            f"build {_path(item.name)}: compile {_path(item.source)}",
            f"  compiler = {quoted(item.command)}",
            f"  label = {label}",
        ]
    inputs: list[str | Path] = [*(item.name for item in library.objects), *library.archives]
    lines.append(f"build {library.name}: link {' '.join(map(_path, inputs))}\n")
    return "\n".join(lines).encode()


def _forget_damaged(folder: Path) -> None:
    """ninja trusts time stamps, which say nothing of a file that was cut short or overwritten."""
    record = folder / _INTACT
    intact = record.read_bytes().split() if record.exists() else []
    for path in folder.glob("*.o"):
        if digest([path.name, path]).encode() not in intact:
            path.unlink()


def _remember_intact(folder: Path) -> None:
    checksums = [digest([path.name, path]) for path in sorted(folder.glob("*.o"))]
    write_if_changed(folder / _INTACT, "\n".join(checksums).encode())


def run(library: Library, folder: Path, progress: Progress) -> Path:
    """Builds in `folder`, which remembers what is up to date."""
    folder.mkdir(parents=True, exist_ok=True)
    write_if_changed(folder / "build.ninja", _build_file(library))
    _forget_damaged(folder)
    (folder / library.name).unlink(missing_ok=True)
    jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
    diagnostics = []
    with subprocess.Popen(
        [shutil.which("ninja", path=ninja.BIN_DIR) or "ninja", "-j", jobs],
        cwd=folder,
        env=os.environ | {"NINJA_STATUS": _STEP + "[%f/%t] "},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout
        for line in process.stdout:
            if line.startswith(_STEP):
                progress(line.removeprefix(_STEP).rstrip())
            elif not line.startswith(("ninja: build stopped", "ninja: warning")):
                diagnostics.append(line)
    _remember_intact(folder)
    if process.returncode:
        raise BuildError(f"building {library.name} in {folder} failed:\n{''.join(diagnostics)}")
    if diagnostics:
        progress("".join(diagnostics).rstrip())
    return folder / library.name

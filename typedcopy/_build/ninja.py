"""Runs compilers through ninja: in parallel, and only for what changed."""

import io
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import ninja
from ninja import ninja_syntax

from ..codegen.output import write_if_changed

Progress = Callable[[str], object]

_STEP = "step: "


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
        return ".".join(filter(None, (self.source.parent.name, self.source.name, self.variant, "o")))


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
    return str(ninja_syntax.escape(shlex.join(map(str, words))))


def _build_file(library: Library) -> bytes:
    text = io.StringIO()
    writer = ninja_syntax.Writer(text, width=1 << 20)
    command = "$compiler -MD -MF $out.d -c $in -o $out"
    writer.rule("compile", command, "compiling $label", depfile="$out.d", deps="gcc")
    writer.rule("link", library.command, "linking $out")

    def path(file: Path) -> str:
        return str(file).replace("$", "$$")  # the writer escapes only spaces and colons

    for item in library.objects:
        label = (item.label or item.source.name) + (f" for {item.variant}" if item.variant else "")
        variables = {"compiler": quoted(item.command), "label": quoted([label]).strip("'")}
        writer.build(item.name, "compile", path(item.source), variables=variables)
    inputs = [item.name for item in library.objects] + [path(file) for file in library.archives]
    writer.build(library.name, "link", inputs)
    return text.getvalue().encode()


def run(library: Library, folder: Path, progress: Progress) -> Path:
    """Builds in `folder`, which remembers what is up to date."""
    folder.mkdir(parents=True, exist_ok=True)
    write_if_changed(folder / "build.ninja", _build_file(library))
    jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
    diagnostics = []
    with subprocess.Popen(
        [Path(ninja.BIN_DIR) / "ninja", "-j", jobs],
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
            elif not line.startswith("ninja: "):
                diagnostics.append(line)
            elif line.startswith(("ninja: error", "ninja: fatal")):
                diagnostics.append(line)
    if process.returncode:
        raise BuildError(f"building {library.name} in {folder} failed:\n{''.join(diagnostics)}")
    if diagnostics:
        progress("".join(diagnostics).rstrip())
    return folder / library.name

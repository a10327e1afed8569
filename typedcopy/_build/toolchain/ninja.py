"""Runs compilers through ninja: in parallel, and only for what changed."""

import io
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import ninja

from ...codegen.write.output import write_if_changed
from . import programs
from .programs import BuildError as BuildError

Progress = Callable[[str], object]

_STEP = "step: "


@dataclass(frozen=True)
class Object:
    source: Path
    command: Sequence[str]  # the compiler and its flags
    variant: str = ""  # tells apart the objects of one source
    label: str = ""  # for progress, if not the name of the source

    @property
    def name(self) -> str:
        """Includes two folders, since cpu/copy/plan.cpp and device/copy/plan.cpp must differ."""
        return ".".join(filter(None, (*self.source.parts[1:][-3:], self.variant, "o")))


@dataclass(frozen=True)
class Artifact:
    name: str
    objects: Sequence[Object]
    command: str  # of the shell, with $in and $out
    archives: Sequence[Path] = ()  # and shared libraries, in the linker's order


def quoted(words: Sequence[str | Path]) -> str:
    """Words as part of a command in a ninja file."""
    return ninja.escape(shlex.join(map(str, words)))


def _path(path: str | Path) -> str:
    """Escapes what ninja's writer does not: a `$` that no space follows, and a `|`."""
    return re.sub(r"\$(?! )", "$$", str(path)).replace("|", "${bar}")


def _build_file(library: Artifact, toolchain: str) -> bytes:
    text = io.StringIO()
    writer = ninja.Writer(text, width=sys.maxsize)  # type: ignore[arg-type]  # its stub says str
    writer.variable("bar", "|")
    # The trailing comment names the toolchain, since ninja recompiles when a command changes.
    command = f"$compiler -MD -MF $out.d -c $in -o $out # {toolchain}"
    writer.rule("compile", command, "compiling $label", depfile="$out.d", deps="gcc")
    writer.rule("link", library.command, "linking $out")
    for item in library.objects:
        label = (item.label or item.source.name) + (f" for {item.variant}" if item.variant else "")
        variables = {"compiler": quoted(item.command), "label": label}
        writer.build([_path(item.name)], "compile", [_path(item.source)], variables=variables)
    inputs: list[str | Path] = [*(item.name for item in library.objects), *library.archives]
    writer.build([_path(library.name)], "link", list(map(_path, inputs)))
    return os.fsencode(text.getvalue())


def _jobs() -> str:
    jobs = os.environ.get("MAX_JOBS", "").strip() or str(len(os.sched_getaffinity(0)))
    if not re.fullmatch(r"[0-9]+", jobs):
        raise BuildError(f"MAX_JOBS must be a number of compilers, such as 4, not {jobs!r}")
    return jobs


def run(library: Artifact, folder: Path, progress: Progress, toolchain: str = "") -> Path:
    """Builds in `folder`, which remembers what is up to date for the toolchain of that identity."""
    command = [shutil.which("ninja", path=ninja.BIN_DIR) or "ninja", "-j", _jobs()]
    folder.mkdir(parents=True, exist_ok=True)
    write_if_changed(folder / "build.ninja", _build_file(library, toolchain))
    (folder / library.name).unlink(missing_ok=True)
    diagnostics = []
    with programs.start(command, folder, {"NINJA_STATUS": _STEP + "[%f/%t] "}) as process:
        assert process.stdout
        for line in process.stdout:
            if line.startswith(_STEP):
                progress(line.removeprefix(_STEP).rstrip())
            elif not line.startswith(("ninja: build stopped", "ninja: warning")):
                diagnostics.append(line)
    if process.returncode:
        raise BuildError(f"building {library.name} in {folder} failed:\n{''.join(diagnostics)}")
    for line in diagnostics:
        progress(line.rstrip())
    return folder / library.name

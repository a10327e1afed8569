"""A child that builds, side by side, every library that the tests and timings will load."""

import argparse
import multiprocessing
import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

import torch
from typedcopy.codegen.read import load

from typedcopy._build import cuda
from typedcopy._build.project import Project
from typedcopy._build.sections import FORMATS, KERNELS, Section

from . import ROOT
from .rows import Row

EMULATED = ROOT / "tests/emulated/declarations.yaml"
FILES = {
    KERNELS: {
        "shipped": load.SHIPPED,
        "example": ROOT / "examples/kernels.yaml",
        "test": ROOT / "tests/fixtures/operators.yaml",
    },
    FORMATS: {"shipped": load.SHIPPED, "test": ROOT / "tests/fixtures/formats.yaml"},
}
ARCHIVES = ("runtime", "engine", "moves", "kernels")


@dataclass(frozen=True)
class Library:
    name: str
    project: Project
    build: Callable[[Project], object]
    needs: Sequence[str] = ()


def _sections(project: Project) -> Iterator[tuple[str, Section, Project]]:
    """A library is found by what went into it, whichever project built it."""
    for section, files in FILES.items():
        for name, path in files.items():
            entries: dict[str, Any] = {section.name: section.of(load.load(path))}
            given = replace(project.declarations, **entries)
            results = project.results.with_suffix(f".{name}")
            yield f"{name} {section.name}", section, replace(project, given=given, results=results)


def _for_device(device: str) -> Iterator[Library]:
    project = Project.cached(EMULATED) if device == "emulated" else Project.cached()
    targets = cuda.visible_architectures() if device == "cuda" else []
    (backend,) = (backend for backend in project.declarations.backends if backend.header)
    yield Library(f"{device} copies", project, lambda p: p.device(backend, targets))
    for name, section, owner in _sections(project):
        build = methodcaller("section_for_device", section, backend, targets)
        yield Library(f"{device} {name}", owner, build)
    if device == "emulated":
        yield Library("emulated binding", project, Project.binding, ["binding"])


def _for_host(sets: Sequence[str]) -> Iterator[Library]:
    project = Project.cached()
    for name in ARCHIVES:
        yield Library(name, project, getattr(Project, name))
    yield Library("binding", project, Project.binding, ARCHIVES)
    for name, section, owner in _sections(project):
        for isa in sets if name.startswith("shipped") else sets[:1]:
            yield Library(f"{isa} {name}", owner, methodcaller("section_for_cpu", section, isa))


_libraries: dict[str, Library] = {}  # the workers inherit it: a pickled Project loses its folders


def _build(name: str) -> Row:
    """In a workspace of its own, since a workspace takes one build at a time."""
    library, start = _libraries[name], time.monotonic()
    workspace = library.project.results / f"work-{name.replace(' ', '-')}"
    try:
        library.build(replace(library.project, workspace=workspace))
    except Exception as error:
        traceback.print_exc()
        return Row.of_error(f"build {name}", error)
    return Row("ok", f"build {name}", f"{time.monotonic() - start:.0f} s")


def _build_all() -> None:
    cores = int(os.getenv("MAX_JOBS") or len(os.sched_getaffinity(0)))
    os.environ["MAX_JOBS"] = str(-(-cores // 2))  # for each library; most have few sources
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool:
        waiting, running, done = dict(_libraries), dict[Future[Row], str](), set[str]()
        while waiting or running:
            for name in [name for name in waiting if done >= set(waiting[name].needs)]:
                running[pool.submit(_build, waiting.pop(name).name)] = name
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                future.result().send()
                done.add(running.pop(future))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "emulated"], help="(default: the host alone)")
    parser.add_argument("--isa", nargs="+", required=True, help="the widest first")
    args = parser.parse_args()

    facts = [f"torch {torch.__version__}", f"Python {platform.python_version()}"]
    facts.append(f"{len(os.sched_getaffinity(0))} cores with {args.isa[0]}")
    if args.device == "cuda":
        if not torch.cuda.is_available():
            sys.exit(f"there is no GPU that torch {torch.__version__} can use")
        facts.append(f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}")
    Row("note", "machine", ", ".join(facts)).send()

    libraries = [*(_for_device(args.device) if args.device else ()), *_for_host(args.isa)]
    _libraries.update({library.name: library for library in libraries})
    _build_all()


if __name__ == "__main__":
    main()

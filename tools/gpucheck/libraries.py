"""A child that builds, side by side, every library that the tests and timings will load."""

import argparse
import multiprocessing
import os
import platform
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from typedcopy._build import cuda, libraries
from typedcopy._build.libraries import Devices, Library
from typedcopy._build.project import Project
from typedcopy._build.sections import FORMATS, KERNELS
from typedcopy.codegen.read import load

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


class Job(NamedTuple):
    name: str
    library: Library
    needs: Sequence[str] = ()


def _sections(project: Project, devices: Devices) -> Iterator[Job]:
    """A library is found by what went into it, whichever project built it."""
    for section, files in FILES.items():
        for name, path in files.items():
            entries: dict[str, Any] = {section.name: section.of(load.load(path))}
            given = replace(project.declarations, **entries)
            owner = replace(project, given=given, results=project.results.with_suffix(f".{name}"))
            for library in libraries.of_sections(owner, devices):
                if library.section is section:
                    yield Job(f"{name} {library.name}", library)


def _for_device(device: str) -> Iterator[Job]:
    project = Project.cached(EMULATED) if device == "emulated" else Project.cached()
    (backend,) = (backend for backend in project.declarations.backends if backend.header)
    devices = {backend: cuda.visible_architectures() if device == "cuda" else []}
    for library in libraries.of_table(project, devices):
        if library.backend:
            yield Job(f"{device} copies", library)
        elif library.name == "binding" and device == "emulated":
            yield Job("emulated binding", library, ["binding"])
    yield from (job for job in _sections(project, devices) if job.library.backend)


def _for_host(sets: Sequence[str]) -> Iterator[Job]:
    project = Project.cached()
    needs: list[str] = []
    for library in libraries.archives(project):
        yield Job(library.name, library)
        needs.append(library.name)
    for library in libraries.of_table(project, {}):
        yield Job(library.name, library, tuple(needs))
        needs.append(library.name)
    for job in _sections(project, {}):
        if job.library.isa in (sets if job.name.startswith("shipped") else sets[:1]):
            yield job


_jobs: dict[str, Job] = {}  # the workers inherit it: a pickled Project loses its folders


def _build(name: str) -> Row:
    """In a workspace of its own, since a workspace takes one build at a time."""
    library, start = _jobs[name].library, time.monotonic()
    workspace = library.project.results / f"work-{name.replace(' ', '-')}"
    try:
        library.make(replace(library.project, workspace=workspace))
    except Exception as error:
        traceback.print_exc()
        return Row.of_error(f"build {name}", error)
    return Row("ok", f"build {name}", f"{time.monotonic() - start:.0f} s")


def _build_all() -> None:
    cores = int(os.getenv("MAX_JOBS") or len(os.sched_getaffinity(0)))
    os.environ["MAX_JOBS"] = str(-(-cores // 2))  # for each library; most have few sources
    with ProcessPoolExecutor(cores, multiprocessing.get_context("fork")) as pool:
        waiting, running, done = dict(_jobs), dict[Future[Row], str](), set[str]()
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

    jobs = [*(_for_device(args.device) if args.device else ()), *_for_host(args.isa)]
    _jobs.update({job.name: job for job in jobs})
    _build_all()


if __name__ == "__main__":
    main()

"""The one list of a project's libraries. Whoever builds several of them picks from it."""

import importlib.util
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path

from ..codegen.model import Backend
from . import cuda, recipes, sections
from .project import Project
from .sections import Section

Devices = Mapping[Backend, Sequence[str]]  # each backend to build for, with its GPU architectures


@dataclass(frozen=True)
class Library:
    name: str
    project: Project
    make: Callable[[Project], Path]
    look_up: Callable[[Project], Path | None] | None = None
    section: Section | None = None  # None for the libraries of the table
    isa: str | None = None  # for a section's library that runs on the CPU
    backend: Backend | None = None  # for a library that runs on a device

    def build(self) -> Path:
        return self.make(self.project)

    def was_built(self) -> bool:
        """Whether any toolchain has built this library. Only a section's library can tell."""
        assert self.look_up
        return bool(self.look_up(self.project))


def has_torch() -> bool:
    """An isolated pip build has no torch, so the binding is then built at first use."""
    return bool(importlib.util.find_spec("torch"))


def listed_devices(project: Project) -> Devices:
    """The devices that a package is built for. CUDA is one only if TORCH_CUDA_ARCH_LIST is set."""
    devices: dict[Backend, Sequence[str]] = {}
    for backend in (backend for backend in project.declarations.backends if backend.header):
        if backend.device != "cuda":
            devices[backend] = []
        elif (listed := cuda.listed_architectures()) and not (has_torch() and cuda.is_rocm()):
            devices[backend] = listed
    return devices


def archives(project: Project) -> Iterator[Library]:
    """The static libraries that any declarations share, so a user's build can reuse them."""
    yield Library("engine", project, Project.engine)
    yield Library("moves", project, Project.moves)
    if has_torch():
        yield Library("frontend", project, Project.frontend)


def of_table(project: Project, devices: Devices) -> Iterator[Library]:
    """The copies and fused casts between the project's types."""
    yield Library("cpu", project, Project.cpu)
    if has_torch():
        yield Library("binding", project, Project.binding)
    for backend, architectures in devices.items():
        make = methodcaller("device", backend, architectures)
        yield Library(f"{backend.name} copies", project, make, backend=backend)


def of_sections(project: Project, devices: Devices) -> Iterator[Library]:
    """The project's kernels and block formats, for every instruction set and device."""
    for section in (section for section in sections.ALL if section.of(project.declarations)):
        for isa in recipes.instruction_sets():
            make = methodcaller("section_for_cpu", section, isa)
            look_up = methodcaller("find_section_for_cpu", section, isa)
            yield Library(f"{isa} {section.name}", project, make, look_up, section, isa)
        for backend, architectures in devices.items():
            make = methodcaller("section_for_device", section, backend, architectures)
            look_up = methodcaller("find_section_for_device", section, backend)
            name = f"{backend.name} {section.name}"
            yield Library(name, project, make, look_up, section, backend=backend)


def of(project: Project, devices: Devices) -> Iterator[Library]:
    """All that a run may load, which includes the shipped sections for the project's own types."""
    yield from of_table(project, devices)
    for owner in dict.fromkeys([project, project.with_shipped_kernels()]):
        yield from of_sections(owner, devices)


def place(built: Iterable[Path], folder: Path) -> None:
    """Copies libraries into a package's folder, where `store.find` looks for them."""
    for library in built:
        (folder / library.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(library, folder / library.parent.name)

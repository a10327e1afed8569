"""The work of the subcommands, other than `bench`."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._build import cache, cuda, libraries, torches
from ._build.project import Project
from ._terminal import UsageError, show
from .checkpoints import cast as cast_checkpoint
from .codegen.model import Backend
from .codegen.read import load
from .codegen.routing import direction
from .codegen.write import emit, output

if TYPE_CHECKING:
    from ._binding import Binding


def generate(declarations: Path, out: Path) -> None:
    changes = output.write(emit.emit(load.load(declarations)), out)
    show(
        f"{out}: {len(changes.written)} written, {len(changes.unchanged)} unchanged, "
        f"{len(changes.removed)} removed"
    )


def check(declarations: Path) -> None:
    declared = load.load(declarations)
    types = declared.types
    copies = sum(direction(dst, src) is not None for dst in types for src in types)
    show(f"backends: {', '.join(backend.name for backend in declared.backends)}")
    show(f"densities: {', '.join(density.name for density in declared.densities)}")
    show(f"scalar types: {', '.join(scalar.name for scalar in declared.scalars)}")
    if declared.kernels:
        show(f"kernels: {', '.join(kernel.name for kernel in declared.kernels)}")
    if declared.formats:
        show(f"formats: {', '.join(format.name for format in declared.formats)}")
    show(f"ok: {len(types)} types, {copies} copies")


def _devices(project: Project, with_cuda: bool) -> libraries.Devices:
    backends = [backend for backend in project.declarations.backends if backend.header]
    gpus = [backend for backend in backends if backend.device == "cuda"]
    if with_cuda and not gpus:
        raise UsageError("--cuda: the declarations have no CUDA backend")
    if with_cuda and cuda.is_rocm():
        raise UsageError(f"--cuda: {cuda.NO_ROCM}")
    devices: dict[Backend, list[str]] = {each: [] for each in backends if each not in gpus}
    if with_cuda:
        devices |= dict.fromkeys(gpus, cuda.architectures())
    return devices


def _is_needed(library: libraries.Library, project: Project) -> bool:
    """Whether `load` would build it on this machine."""
    from ._binding import load_binding

    if library.section is None:
        return True
    if library.project is not project:
        return False
    return library.isa is None or library.isa == load_binding(project).isa


def build(declarations: Path, with_cuda: bool) -> None:
    """Builds what a run needs, and again whatever else an earlier toolchain has built."""
    start = time.monotonic()
    project = Project.cached(declarations, exact=True)
    for library in libraries.of(project, _devices(project, with_cuda)):
        if _is_needed(library, project) or library.was_built():
            show(str(library.build()))
    show(f"up to date after {time.monotonic() - start:.0f} s")


def cmake_dir() -> None:
    print(cache.PACKAGE / "cmake")


def _state(project: Project, backend: Backend) -> str:
    if backend.is_host:
        return "built in"
    if not backend.header:
        return "left to torch"
    if backend.device == "cuda" and cuda.is_rocm():
        return f"left to torch: {cuda.NO_ROCM}"
    built = "built" if project.find_device(backend) else "not built"
    if backend.device != "cuda":
        return built
    gpus = ", ".join(cuda.visible_architectures()) or "no GPU"
    return f"{built}; {gpus}; {cuda.nvcc() or 'no nvcc'}"


def _trust(binding: "Binding") -> str:
    from ._binding import describe_pairs

    if binding.differing:
        return f"left to this newer torch, which differs: {describe_pairs(binding.differing)}"
    if binding.differing is not None:
        return "compared with this newer torch at load: every pair agrees"
    if torches.Torch.installed().release in torches.TESTED:
        return "tested with this release of torch"
    return f"not tested with this release of torch, but with {', '.join(torches.TESTED)}"


def info() -> None:
    import torch

    from ._shipped import interface

    project = interface.project
    path = project.find_binding()
    show(f"torch            {torch.__version__}, {torch.get_num_threads()} thread(s)")
    states = (f"{b.name} ({_state(project, b)})" for b in project.declarations.backends)
    show(f"backends         {', '.join(states)}")
    root = cache.cache_root()
    show(f"cache            {cache.NO_HOME if root == cache.NOWHERE else root}")
    show(f"binding          {path or 'not built for this torch yet: run `typedcopy build`'}")
    if path is None:
        show("instruction set  chosen when the binding loads")
        return
    binding = interface.binding()
    show(f"instruction set  {binding.isa}")
    kept = binding.module.most_bytes_kept(torch.get_num_threads())
    show(f"streams above    {kept >> 20} MiB read and written")
    show(f"scalar types     {len(binding.dtypes)} of {len(project.declarations.scalars)} declared")
    show(f"values           {_trust(binding)}")


def test(**options: Any) -> None:
    try:
        from .testing import command
    except ModuleNotFoundError as error:  # hypothesis is an extra
        raise UsageError(str(error)) from None
    command.test(**options)


def cast(**options: Any) -> None:
    summary = cast_checkpoint(**options, across_ranks=True)
    if os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1":
        show(*summary.lines)

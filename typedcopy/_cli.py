"""The `typedcopy` command. Only the subcommands that need torch import it."""

import argparse
import importlib.util
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ._build import cache, cuda, recipes, sections
from ._build.ninja import BuildError
from ._build.project import Project
from ._checkpoint.errors import CastError
from ._terminal import escaped, show
from .codegen.model import Backend
from .codegen.read import load
from .codegen.read.document import DeclarationError
from .codegen.routing import direction
from .codegen.write import emit, output

if TYPE_CHECKING:
    from ._binding import Binding

DEFAULT_SUITES = ("pairs", "small", "layouts", "large", "alloc")
SUITES: tuple[str, ...] = ("summary", *DEFAULT_SUITES, "sweep", "foreach", "scaling", "float8")
SUITES += ("everyday", "kernels", "fused", "formats", "models")
TARGETS: tuple[str, ...] = ("float32", "float16", "bfloat16")
TARGETS += ("fp8_block", "mxfp4", "mxfp8", "nvfp4", "int4", "int4_affine")


class UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The message may quote an argument, such as a file's name that a wildcard brought in."""
        super().error(escaped(message))


def generate(args: argparse.Namespace) -> None:
    changes = output.write(emit.emit(load.load(args.declarations)), args.out)
    show(
        f"{args.out}: {len(changes.written)} written, {len(changes.unchanged)} unchanged, "
        f"{len(changes.removed)} removed"
    )
    for name in changes.kept:
        show(f"kept {args.out / name}, which may hold your edits; delete it if it does not")


def check(args: argparse.Namespace) -> None:
    declared = load.load(args.declarations)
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


def _build_all(project: Project, devices: Sequence[Backend]) -> Iterator[Path]:
    """What a run needs, and whatever else an earlier toolchain may have built."""
    yield project.cpu()
    yield project.binding()
    declared = [section for section in sections.ALL if section.of(project.declarations)]
    needed = ""
    if declared:
        from ._binding import load_binding

        needed = load_binding(project).isa
    owners = dict.fromkeys([project, project.with_shipped_kernels()])
    for owner, isa, section in product(owners, recipes.instruction_sets(), sections.ALL):
        is_needed = owner is project and section in declared and isa == needed
        if is_needed or owner.find_section_for_cpu(section, isa):
            yield owner.section_for_cpu(section, isa)
    for backend in devices:
        targets = cuda.architectures() if backend.device == "cuda" else []
        yield project.device(backend, targets)
        for owner, section in product(owners, sections.ALL):
            is_needed = owner is project and section in declared
            if is_needed or owner.find_section_for_device(section, backend):
                yield owner.section_for_device(section, backend, targets)


def build(args: argparse.Namespace) -> None:
    start = time.monotonic()
    project = Project.cached(args.declarations, exact=True)
    backends = [backend for backend in project.declarations.backends if backend.header]
    gpus = [backend for backend in backends if backend.device == "cuda"]
    if args.cuda and not gpus:
        raise UsageError("--cuda: the declarations have no CUDA backend")
    if args.cuda and cuda.is_rocm():
        raise UsageError(f"--cuda: {cuda.NO_ROCM}")
    for path in _build_all(project, [b for b in backends if args.cuda or b not in gpus]):
        show(str(path))
    show(f"up to date after {time.monotonic() - start:.0f} s")


def cmake_dir(args: argparse.Namespace) -> None:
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


def info(args: argparse.Namespace) -> None:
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
    show(f"scalar types     {len(binding.scalars)} of {len(project.declarations.scalars)} declared")
    show(f"values           {_trust(binding)}")


def _trust(binding: "Binding") -> str:
    from ._binding import describe_pairs

    if binding.differing is None:
        return "tested with this release of torch"
    if not binding.differing:
        return "compared with this newer torch at load: every pair agrees"
    return f"left to this newer torch, which differs: {describe_pairs(binding.differing)}"


def bench(args: argparse.Namespace) -> None:
    suites = args.suites or list(DEFAULT_SUITES)
    # Minutes of timing should not end in an error that could be seen now.
    for name in suites:
        if name not in SUITES:
            raise UsageError(f"there is no suite {name!r}; choose from {', '.join(SUITES)}")
    if args.threads < 1:
        raise UsageError("--threads must be at least 1")
    for path in filter(None, (args.json, args.heat_map)):
        if path.is_dir() or not path.parent.is_dir():
            raise UsageError(f"cannot write {path}: it must be a file in a folder that exists")
    if args.heat_map:
        if not importlib.util.find_spec("matplotlib"):
            raise UsageError("--heat-map needs matplotlib: pip install matplotlib")
        if args.heat_map.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise UsageError("--heat-map takes a .png, .svg or .pdf file")
        suites.append("pairs")

    from ._bench.command import bench

    bench(suites, args.threads, args.seed, args.json, args.heat_map)


def cast(args: argparse.Namespace) -> None:
    from ._checkpoint.command import cast
    from ._checkpoint.planning.request import Request

    request = Request(args.to, args.block, tuple(args.skip), tuple(args.include), bool(args.engine))
    cast(args.src, args.dst, request, args.dry_run, args.errors)


def _add_cast_options(parser: argparse.ArgumentParser) -> None:
    option = parser.add_argument
    option("src", metavar="SRC", help="a .safetensors file, a model's folder, or its hub name")
    option("dst", metavar="DST", type=Path, help="a new or empty folder; for a file, also a file")
    option("--to", required=True, choices=TARGETS, metavar="TYPE", help=", ".join(TARGETS))
    option("--block", type=int, metavar="N", help="for fp8_block and int4 (default: 128)")
    option(
        "--skip",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave the tensors with this in their names, such as down_proj or 'layers.*.mlp'",
    )
    option(
        "--include",
        action="append",
        default=[],
        metavar="PATTERN",
        help="quantise these linear layers too, such as a vision tower or an unknown model's",
    )
    option(
        "--for",
        dest="engine",
        choices=["vllm"],
        help="quantise also what only transformers cannot load, and do not rehearse with it",
    )
    option("--dry-run", action="store_true", help="list what each tensor would become")
    option(
        "--errors", action="store_true", help="then read the result, and show each tensor's error"
    )


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="typedcopy", description="Typed tensor copies for torch.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    parsers = {}
    for run, summary in (
        (cast, "re-type or quantise a whole checkpoint"),
        (generate, "write the C++ of a set of declarations"),
        (check, "validate declarations, and say what they declare"),
        (build, "compile what is missing, or was made by another toolchain"),
        (cmake_dir, "print the folder in which CMake finds typedcopy"),
        (info, "show torch, instruction set, backends and cache"),
        (bench, "compare the speed with that of torch, NumPy and memcpy"),
    ):
        name = run.__name__.replace("_", "-")
        parsers[run] = commands.add_parser(name, help=summary, description=summary)
        parsers[run].set_defaults(run=run)
    for run in generate, check, build:
        parsers[run].add_argument(
            "declarations",
            nargs="?",
            type=Path,
            default=load.SHIPPED,
            help="a YAML file, or a folder of them (default: the shipped ones)",
        )
    _add_cast_options(parsers[cast])
    parsers[generate].add_argument("--out", type=Path, required=True, metavar="DIR")
    parsers[build].add_argument("--cuda", action="store_true", help="the CUDA library too")
    option = parsers[bench].add_argument
    choices = f"any of {', '.join(SUITES)} (default: {' '.join(DEFAULT_SUITES)})"
    option("suites", nargs="*", metavar="SUITE", help=choices)
    option("--threads", type=int, default=1, help="(default: 1)")
    option("--seed", type=int, default=0, help="which views the sweep draws (default: 0)")
    option("--json", type=Path, metavar="FILE", help="write every timing")
    option("--heat-map", type=Path, metavar="FILE", help="draw the pairs; needs matplotlib")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except (BuildError, CastError, DeclarationError, OSError, UsageError) as error:
        # Only a compiler's complaint has several lines. Any other line break is in a name.
        lines = str(error).split("\n") if isinstance(error, BuildError) else [str(error)]
        show(*lines, file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    return 0

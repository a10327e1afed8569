"""The `typedcopy` command: parses the arguments, and calls the subcommand with them as keywords.

torch takes seconds to import. So only the chosen subcommand gets its options, and imports its code.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from . import _commands
from ._build.toolchain.programs import BuildError
from ._checkpoint.errors import CastError
from ._terminal import CheckFailed, UsageError, escaped, show
from .codegen.read.document import DeclarationError
from .codegen.read.load import SHIPPED

Command = Callable[..., None]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """The message may quote an argument, such as a file's name that a wildcard brought in."""
        super().error(escaped(message))


def _cast(parser: argparse.ArgumentParser) -> Command:
    from ._checkpoint.planning.request import TARGETS

    option = parser.add_argument
    option("src", metavar="SRC", help="a .safetensors file, a model's folder, or its hub name")
    option("dst", metavar="DST", type=Path, help="a new or empty folder; for a file, also a file")
    option("--to", required=True, metavar="TYPE", help=", ".join([*TARGETS, "bf16", "fp16"]))
    option(
        "--layer",
        action="append",
        default=[],
        metavar="PATTERN=TYPE",
        help="another type for these tensors, such as experts=int4; the last that matches counts",
    )
    option("--declarations", metavar="PATH", help="a YAML file whose block formats are types too")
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
    option("--revision", metavar="NAME", help="a branch, tag or commit of a model on the hub")
    option("--max-shard-size", metavar="SIZE", help="cut new shards, such as of 5GB or 500MiB")
    option("--dry-run", action="store_true", help="list what the tensors would become")
    option("--errors", action="store_true", help="then read the result, and list its errors")
    return _commands.cast


def _add_declarations(parser: argparse.ArgumentParser) -> None:
    help = "a YAML file, or a folder of them (default: the shipped ones)"
    parser.add_argument("declarations", nargs="?", type=Path, default=SHIPPED, help=help)


def _generate(parser: argparse.ArgumentParser) -> Command:
    _add_declarations(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    return _commands.generate


def _check(parser: argparse.ArgumentParser) -> Command:
    _add_declarations(parser)
    return _commands.check


def _build(parser: argparse.ArgumentParser) -> Command:
    _add_declarations(parser)
    parser.add_argument("--cuda", dest="with_cuda", action="store_true", help="for the GPUs too")
    return _commands.build


def _cmake_dir(parser: argparse.ArgumentParser) -> Command:
    return _commands.cmake_dir


def _info(parser: argparse.ArgumentParser) -> Command:
    return _commands.info


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", metavar="NAME", help="(default: cpu)")


def _test(parser: argparse.ArgumentParser) -> Command:
    option = parser.add_argument
    _add_declarations(parser)
    _add_device(parser)
    option(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="import this first, such as the module that registers a backend",
    )
    option("--torch", dest="tests_torch", action="store_true", help="test Tensor.copy_ instead")
    option("--seed", type=int, default=0, metavar="N", help="which cases are drawn (default: 0)")
    return _commands.test


def _bench(parser: argparse.ArgumentParser) -> Command:
    from ._bench.command import DEFAULT_SUITES, DEVICE_SUITES, SUITES, bench

    option = parser.add_argument
    defaults = f"{' '.join(DEFAULT_SUITES)}; on a GPU, {' '.join(DEVICE_SUITES)}"
    choices = f"any of {', '.join(SUITES)} (default: {defaults})"
    option("names", nargs="*", metavar="SUITE", help=choices)
    _add_device(parser)
    option("--threads", type=int, default=1, help="(default: 1)")
    option("--seed", type=int, default=0, help="which random views are drawn (default: 0)")
    option("--skip", type=int, default=0, metavar="N", help="the first N cases of each suite")
    option("--json", type=Path, metavar="FILE", help="write every timing")
    option("--heat-map", type=Path, metavar="FILE", help="draw the pairs; needs matplotlib")
    return bench


# Each subcommand has a function that adds its options and returns the command, and a summary.
_SUBCOMMANDS = {
    "cast": (_cast, "re-type or quantise a whole checkpoint"),
    "generate": (_generate, "write the C++ of a set of declarations"),
    "check": (_check, "validate declarations, and say what they declare"),
    "build": (_build, "compile what is missing, or was made by another toolchain"),
    "cmake-dir": (_cmake_dir, "print the folder in which CMake finds typedcopy"),
    "info": (_info, "show torch, instruction set, backends and cache"),
    "test": (_test, "check the copies, fused casts and formats against an oracle"),
    "bench": (_bench, "compare the speed with that of torch, NumPy and memcpy"),
}


def _run(argv: Sequence[str]) -> None:
    parser = _Parser(prog="typedcopy", description="Typed tensor copies for torch.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    chosen = next((word for word in argv if word in _SUBCOMMANDS), None)
    for name, (prepare, summary) in _SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name == chosen:
            subparser.set_defaults(command=prepare(subparser))
    options = vars(parser.parse_args(argv))
    options.pop("command")(**options)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        _run(sys.argv[1:] if argv is None else argv)
    except (BuildError, CastError, CheckFailed, DeclarationError, OSError, UsageError) as error:
        # Only a compiler's complaint has several lines. Any other line break is in a name.
        lines = str(error).split("\n") if isinstance(error, BuildError) else [str(error)]
        show(*lines, file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    return 0

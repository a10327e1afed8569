#!/usr/bin/env python3
"""Builds the checks in tests/native with the torch-free engine and kernels, and runs them.

CXX and CXXFLAGS choose the compiler, the target and any sanitizers.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from typedcopy._build import instruction_sets, recipes  # noqa: E402
from typedcopy._build.builder import report  # noqa: E402
from typedcopy._build.project import Project  # noqa: E402
from typedcopy._build.toolchain import host, ninja  # noqa: E402
from typedcopy.codegen.read import load  # noqa: E402
from typedcopy.codegen.read.document import DeclarationError  # noqa: E402
from typedcopy.codegen.write import emit, output  # noqa: E402

CHECKS = ROOT / "tests/native"
CHECK_KERNELS, DIGESTS = "check_kernels", "digests"
SETS = {isa.name: isa for isa in instruction_sets.ALL}
SHARED = "samples", "tensor", "test_runtime", "value"


def objects(program: str, generated: Path) -> list[ninja.Object]:
    command = recipes.compile(generated, instruction_sets.as_macro(host.target()))
    shared = [ninja.Object(CHECKS / f"support/{name}.cpp", command) for name in SHARED]
    if program == DIGESTS:
        return [*shared, ninja.Object(CHECKS / "digests.cpp", command)]
    own = CHECKS / "support/contract.cpp", *sorted(CHECKS.glob("check_*.cpp"))
    operations = recipes.for_each_set(CHECKS / "simd/check_operations.cpp", command)
    # Of an inline function that the sets share, the linker keeps the first: the narrowest set's.
    codecs = recipes.for_each_set(CHECKS / "simd/codecs.cpp", command)[::-1]
    return [*shared, *(ninja.Object(source, command) for source in own), *operations, *codecs]


def build(program: str, declarations: Path, folder: Path) -> Path:
    """The kernels of the installed package serve if they were built the same way."""
    project = Project(load.SHIPPED, folder, folder, load.load(declarations), exact=True)
    archives = project.cpu_archives()
    output.write(emit.emit(project.declarations), folder / "generated")
    parts = objects(program, folder / "generated")
    library = ninja.Artifact(program, parts, recipes.link_program(), archives)
    return ninja.run(library, folder / "check", report, host.identity())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to build")
    parser.add_argument("--declarations", type=Path, default=load.SHIPPED)
    parser.add_argument("--layouts", default="2000", help="random copies; other cases follow suit")
    parser.add_argument("--isa", choices=SETS, help="build and check only this instruction set")
    parser.add_argument("--under", default="", help="a command to run it with, such as an emulator")
    args = parser.parse_args()
    folder = args.folder.resolve()
    if args.isa:
        # A library's name does not say which sets it has, so these are kept apart.
        instruction_sets.ALL, folder = (SETS[args.isa],), folder / args.isa
    try:
        program = build(CHECK_KERNELS, args.declarations, folder)
    except (ninja.BuildError, DeclarationError) as error:
        sys.exit(str(error))
    return subprocess.call(
        [*shlex.split(args.under), program, args.layouts, *filter(None, [args.isa])]
    )


if __name__ == "__main__":
    sys.exit(main())

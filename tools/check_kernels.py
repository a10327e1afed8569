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

from typedcopy.codegen import emit, load, output  # noqa: E402
from typedcopy.codegen.document import DeclarationError  # noqa: E402

from typedcopy._build import host, ninja, recipes  # noqa: E402
from typedcopy._build.project import Project, report  # noqa: E402

CHECKS = ROOT / "tests/native"


def build(declarations: Path, folder: Path) -> Path:
    """The kernels of the installed package serve if they were built the same way."""
    project = Project(load.SHIPPED, folder, folder, load.load(declarations), exact=True)
    archives = project.engine(), project.kernels()
    output.write(emit.emit(project.declarations), folder / "generated")
    command = recipes.compile(folder / "generated")
    sources = sorted(set(CHECKS.glob("*.cpp")) - {CHECKS / "outside_extension.cpp"})
    objects = [ninja.Object(source, command) for source in sources]
    program = ninja.Library("check_kernels", objects, recipes.link_program(), archives)
    return ninja.run(program, folder / "check", report, host.identity())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to build")
    parser.add_argument("--declarations", type=Path, default=load.SHIPPED)
    parser.add_argument("--layouts", default="2000", help="random copies; other cases follow suit")
    parser.add_argument("--isa", help="check only this instruction set")
    parser.add_argument("--under", default="", help="a command to run it with, such as an emulator")
    args = parser.parse_args()
    try:
        program = build(args.declarations, args.folder.resolve())
    except (ninja.BuildError, DeclarationError) as error:
        sys.exit(str(error))
    return subprocess.call(
        [*shlex.split(args.under), program, args.layouts, *filter(None, [args.isa])]
    )


if __name__ == "__main__":
    sys.exit(main())

"""Builds a table into a library that needs no Python. typedcopyConfig.cmake runs this."""

import argparse
import sys
from functools import partial
from pathlib import Path

from ..codegen.read.document import DeclarationError
from ..codegen.write.output import write_if_changed
from . import libraries, recipes
from .project import Project
from .toolchain.programs import BuildError


def build(declarations: Path, libtorch: Path, library: Path) -> None:
    """Each device's kernels go beside the library, where csrc/torch/standalone looks for them."""
    folder = library.with_suffix(".build")
    project = Project(declarations, folder / "work", folder, exact=True)
    archives = project.cpu_archives()
    recipe = partial(recipes.standalone, name=library.name, libtorch=libtorch, archives=archives)
    results = {library: project.build("standalone", recipe)}
    for backend, architectures in libraries.listed_devices(project).items():
        results[library.with_suffix(f".{backend.name}.so")] = project.device(backend, architectures)
    for stale in set(library.parent.glob(f"{library.stem}.*.so")) - results.keys():
        stale.unlink()
    for path, built in results.items():
        write_if_changed(path, built.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "declarations", "libtorch", "library":
        parser.add_argument(name, type=Path)
    try:
        build(**vars(parser.parse_args()))
    except (BuildError, DeclarationError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Prints docs/support.md, from the shipped declarations."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from typedcopy.codegen.model import Declarations, Opaque, Scalar, Type
from typedcopy.codegen.read import load
from typedcopy.codegen.routing import direction, route

PAGE = """\
# Support

<!-- Generated: tools/support_matrix.py > docs/support.md -->

## Scalar types

Each is served on every backend below.

{scalars}

## Backends

Which generated function serves a copy, by destination (down) and source (across).

{backends}"""


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])


def scalar_row(scalar: Scalar, declared: Declarations) -> list[str]:
    others = sum(scalar.converts_to(other) for other in declared.scalars) - 1
    kernels = [f"`{kernel.name}`" for kernel in declared.kernels if scalar in kernel.types]
    return [
        scalar.name,
        f"`{scalar.dtype}`" + ", where torch has it" * scalar.optional,
        f"{others} other types" if others else "itself",
        "" if isinstance(scalar.format, Opaque) else "yes",
        ", ".join(kernels),
    ]


def page(declared: Declarations) -> str:
    places = [(backend, density) for backend in declared.backends for density in declared.densities]
    types = [Type(backend, density, declared.scalars[0]) for backend, density in places]

    def cell(dst: Type, src: Type) -> str:
        if not direction(dst, src):
            is_torchs = not (dst.density.is_dense or src.density.is_dense)
            return "goes to torch" if is_torchs else "raises"
        function = route(declared, dst, src)[-1]
        return f"`{function.entry.value}` of {function.owner.backend.name}"

    names = [type.name.removesuffix(type.scalar.name) for type in types]
    return PAGE.format(
        scalars=table(
            ["Name", "dtype", "Copies to", "`convert`", "Declared kernels"],
            (scalar_row(scalar, declared) for scalar in declared.scalars),
        ),
        backends=table(
            ["", *names],
            ([name, *(cell(dst, src) for src in types)] for name, dst in zip(names, types)),
        ),
    )


if __name__ == "__main__":
    print(page(load.load()))

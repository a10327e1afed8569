"""Renders the model and its routing as C++."""

import textwrap
from collections.abc import Sequence
from enum import Enum

from ..model import (
    Complex,
    Declarations,
    Floating,
    Format,
    FromDouble,
    LowestStep,
    Overflow,
    Scalar,
    Type,
)
from ..routing import Arm, Direction, Entry, Function, copy_from_function, copy_function, direction
from . import fragments as f
from .block_formats import emit_formats
from .kernels import emit_kernels
from .macros import undefine_types
from .spelling import spelled

_ASYNC_BRANCH = {Direction.UPLOAD: f.COPY_ASYNC_CPU, Direction.DOWNLOAD: f.COPY_ASYNC_CUDA}
_FACTS: dict[Enum, str] = {
    **dict.fromkeys((Overflow.SATURATE, FromDouble.ONCE, LowestStep.NEAREST), "Yes"),
    **dict.fromkeys((Overflow.ASK_TORCH, FromDouble.ASK_TORCH, LowestStep.ASK_TORCH), "AskTorch"),
}


def emit(declarations: Declarations) -> dict[str, str]:
    """The text of each generated file, by name."""
    files = {
        "scalars.h": _scalars_header(declarations),
        "cpu_casts.cpp": _cpu_casts(declarations),
        "types.h": _types_header(declarations),
        "types.cpp": _types_source(declarations),
    }
    if any(backend.header for backend in declarations.backends):
        files |= _device_casts(declarations.scalars)
    if declarations.kernels:
        files |= emit_kernels(declarations)
    if declarations.formats:
        files |= emit_formats(declarations.formats)
    for backend in declarations.backends:
        functions = [
            _function(function(declarations, type))
            for type in declarations.types
            if type.backend == backend
            for function in (copy_function, copy_from_function)
        ]
        files[f"copy_{backend.name}.cpp"] = f.COPY_SOURCE(functions="\n\n".join(functions))
    return files


def _unwrap(type: Type, argument: str, position: int) -> str:
    backend, scalar = type.backend.name, type.scalar.name
    return f.UNWRAP(backend=backend, scalar=scalar, argument=argument, position=position)


def _case(entry: Entry, arm: Arm) -> str:
    if entry is Entry.COPY:
        other, views = arm.src, {"dst": "out", "src": _unwrap(arm.src, "src", 1)}
    else:
        other, views = arm.dst, {"dst": _unwrap(arm.dst, "dst", 1), "src": "in"}
    body = [f.COPY_CPU if arm.direction is Direction.HOST else f.COPY]
    if branch := _ASYNC_BRANCH.get(arm.direction):
        body.insert(0, branch)
    return f.CASE(type=other.name, body=[fragment(**views) for fragment in body])


def _function(function: Function) -> str:
    owner = function.owner
    if function.entry is Entry.COPY:
        fragment, view, argument = f.FUNCTION, "out", "dst"
    elif owner.backend.is_host:
        return f.FUNCTION_FROM_SWAP(type=owner.name)
    else:
        fragment, view, argument = f.FUNCTION_FROM, "in", "src"
    unwrap = f.DECLARE_VIEW(view=view, unwrapped=_unwrap(owner, argument, 0))
    redispatch, error = f.FUNCTION_FALLTHROUGH_REDISPATCH, f.FUNCTION_FALLTHROUGH_ERROR
    return fragment(
        type=owner.name,
        unwrap=[unwrap] if function.arms else [],
        cases=[_case(function.entry, arm) for arm in function.arms],
        fallthrough=redispatch() if function.redispatches else error(),
    )


def _facts(format: Format) -> list[str]:
    """Returns the rounding traits of a narrow float, or of a narrow complex type's parts."""
    real = format.component if isinstance(format, Complex) else format
    if not isinstance(real, Floating) or real.bits > 16:
        return []
    facts: dict[str, Enum] = {"saturates": real.overflow, "rounds_once": real.from_double}
    if real.is_power_of_two:
        facts["lowest_to_nearest"] = real.lowest_step
    return [
        f".{name} = format::Fact::{_FACTS[fact]}" for name, fact in facts.items() if fact in _FACTS
    ]


def _redefinition(scalar: Scalar) -> str:
    carrier = f', /*carrier=*/"{scalar.carrier}"' if scalar.carrier else ""
    return f", /*is_redefined=*/true{carrier}" if scalar.is_redefined else ""


def _scalars_header(declarations: Declarations) -> str:
    return f.SCALARS_HEADER(
        undefine=undefine_types(scalar.name for scalar in declarations.scalars),
        scalars=[
            f.SCALAR(name=scalar.name, id=index, format=spelled(scalar.format))
            for index, scalar in enumerate(declarations.scalars)
        ],
        names=textwrap.fill(
            ", ".join(s.name for s in declarations.scalars), 96, subsequent_indent="    "
        ),
    )


def _cast(dst: Scalar, src: Scalar) -> str:
    if src.converts_to(dst):
        return f"cast_kernel<scalar::{dst.name}, scalar::{src.name}>(),"
    return f"nullptr,  // from {src.name}"


def _cpu_casts(declarations: Declarations) -> str:
    scalars = declarations.scalars
    return f.CPU_CASTS_SOURCE(
        rows=[f.CAST_ROW(dst=dst.name, casts=[_cast(dst, s) for s in scalars]) for dst in scalars],
        signs=[f"sign_kernels<scalar::{scalar.name}>()," for scalar in scalars],
        count=len(scalars),
    )


def _device_casts(scalars: Sequence[Scalar]) -> dict[str, str]:
    """Splits the casts over several files, since a device's compiler is slow and serial."""
    rows = [f.DEVICE_ROW(dst=dst.name, casts=[_cast(dst, s) for s in scalars]) for dst in scalars]
    parts = ["\n\n".join(rows[at : at + 4]) for at in range(0, len(rows), 4)]
    index = f.DEVICE_INDEX(
        declarations=[f.DEVICE_ROW_DECLARATION(dst=dst.name) for dst in scalars],
        rows=[f"kCastsTo{dst.name}," for dst in scalars],
    )
    return {
        f"device_casts_{number}.cpp": f.DEVICE_CASTS_SOURCE(tables=tables)
        for number, tables in enumerate([index, *parts])
    }


def _types_header(declarations: Declarations) -> str:
    names = [b.name for b in declarations.backends] + [type.name for type in declarations.types]
    return f.TYPES_HEADER(
        undefine=undefine_types(names),
        backends=[backend.name for backend in declarations.backends],
        ids=[f"{type.name}," for type in declarations.types],
        structs=[f.TYPE_STRUCT(type=type.name) for type in declarations.types],
    )


def _types_source(declarations: Declarations) -> str:
    types = declarations.types
    return f.TYPES_SOURCE(
        arms=[
            f.ARMS_ROW(
                type=dst.name, sources="".join("x" if direction(dst, src) else "." for src in types)
            )
            for dst in types
        ],
        backends=[
            f.BACKEND_ROW(
                name=b.name, device=b.device, registers_copy=str(b.registers_copy).lower()
            )
            for b in declarations.backends
        ],
        scalars=[
            f.SCALAR_ROW(
                name=s.name,
                dtype=s.dtype,
                optional=str(s.optional).lower(),
                facts=_facts(s.format),
                redefined=_redefinition(s),
            )
            for s in declarations.scalars
        ],
        types=[
            f.TYPE_ROW(
                type=t.name, backend=t.backend.name, scalar=t.scalar.name, layout=t.density.layout
            )
            for t in declarations.types
        ],
    )

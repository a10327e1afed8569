"""Which generated function serves each pair of types. Pure functions of the model.

A destination's `s_copy_` serves a pair, except when a device writes to the host. Then the host
hands over to the source's `_s_copy_from`, so that host code never names a device.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from .model import Declarations, Type


class Direction(Enum):
    HOST = auto()  # host <- host
    UPLOAD = auto()  # device <- host
    DOWNLOAD = auto()  # host <- device
    DEVICE = auto()  # device <- device of the same backend


class Entry(Enum):
    COPY = "s_copy_"  # belongs to the destination, switches on the source
    COPY_FROM = "_s_copy_from"  # belongs to the source, switches on the destination


@dataclass(frozen=True)
class Arm:
    dst: Type
    src: Type
    direction: Direction


@dataclass(frozen=True)
class Function:
    owner: Type
    entry: Entry
    arms: tuple[Arm, ...]
    redispatches: bool  # whether the default arm hands over to the source, instead of raising

    @property
    def name(self) -> str:
        return f"{self.owner.name}Type::{self.entry.value}"


def direction(dst: Type, src: Type) -> Direction | None:
    """How data travels between two types, or None if they cannot be copied."""
    if not (dst.density.is_dense and src.density.is_dense and src.scalar.converts_to(dst.scalar)):
        return None
    if dst.backend.is_host:
        return Direction.HOST if src.backend.is_host else Direction.DOWNLOAD
    if src.backend.is_host:
        return Direction.UPLOAD
    return Direction.DEVICE if dst.backend == src.backend else None


def _arms(pairs: Iterator[tuple[Type, Type]], downloads: bool) -> tuple[Arm, ...]:
    return tuple(
        Arm(dst, src, way)
        for dst, src in pairs
        if (way := direction(dst, src)) and (way is Direction.DOWNLOAD) == downloads
    )


def copy_function(declarations: Declarations, dst: Type) -> Function:
    arms = _arms(((dst, src) for src in declarations.types), downloads=False)
    return Function(dst, Entry.COPY, arms, dst.backend.is_host and dst.density.is_dense)


def copy_from_function(declarations: Declarations, src: Type) -> Function:
    arms = _arms(((dst, src) for dst in declarations.types), downloads=True)
    return Function(src, Entry.COPY_FROM, arms, redispatches=False)


def route(declarations: Declarations, dst: Type, src: Type) -> tuple[Function, ...]:
    """The functions that a copy passes through. The last one copies or raises."""
    first = copy_function(declarations, dst)
    if first.redispatches and not any(arm.src == src for arm in first.arms):
        return first, copy_from_function(declarations, src)
    return (first,)

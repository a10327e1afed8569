"""Strided views as plain data, and strategies that draw them."""

import math
from dataclasses import dataclass

import torch
from hypothesis import strategies as st
from torch import Tensor

from .values import as_rows

Shape = tuple[int, ...]

GUARD = 0xA5  # the byte that fills a destination's memory beforehand
MARGIN = 130  # the elements of that memory that follow the view
# Around the sizes of registers, batches and tiles.
_EDGES = [*range(1, 18), 31, 32, 33, 63, 64, 65, 127, 128, 129, 130, 255, 256, 257, 513, 1030, 9000]


@dataclass(frozen=True)
class View:
    """The arguments of `as_strided`."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def span(self) -> int:
        """The elements of a memory that holds it."""
        reach = sum((n - 1) * step for n, step in zip(self.shape, self.strides))
        return self.offset + 1 + (0 if 0 in self.shape else reach)

    def of(self, memory: Tensor) -> Tensor:
        return memory.as_strided(self.shape, self.strides, self.offset)

    def first_change_outside(self, before: Tensor, after: Tensor) -> int | None:
        """Compares two flat CPU tensors, but for this view of them. Returns an element's index."""
        width = before.itemsize
        strides = (*(step * width for step in self.strides), 1)
        own_bytes = View((*self.shape, width), strides, self.offset * width)
        changes = (as_rows(before) ^ as_rows(after)).view(-1)
        own_bytes.of(changes).zero_()
        return int(changes.nonzero()[0]) // width if changes.any() else None


def view_of(tensor: Tensor) -> View:
    return View(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def meta(*shape: int) -> Tensor:
    """For writing a View as a torch expression."""
    return torch.empty(shape, device="meta")


def guarded(view: View, dtype: torch.dtype) -> Tensor:
    """Memory for a view, with a margin, all of it filled with the guard byte."""
    count = (view.span + MARGIN) * dtype.itemsize
    return torch.full((count,), GUARD, dtype=torch.uint8).view(dtype)


@st.composite
def shapes(draw: st.DrawFn, max_elements: int = 120_000) -> Shape:
    """Of rank 0 to 7, and not empty."""
    shape: list[int] = []
    for _ in range(draw(st.sampled_from([0, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5, 7]))):
        room = max_elements // math.prod(shape)
        shape.append(draw(st.sampled_from([n for n in _EDGES if n <= room])))
    return tuple(draw(st.permutations(shape)))


@st.composite
def views(draw: st.DrawFn, shape: Shape) -> View:
    """A permuted, sliced, stepped and misaligned view. No two of its elements share memory."""
    strides, extent = [0] * len(shape), 1
    rough, rest = draw(st.booleans()), math.prod(shape)
    for dim in reversed(draw(st.permutations(range(len(shape))))):
        cheap = rough and extent * rest < 300_000  # the memory that it would take without more gaps
        rest //= max(shape[dim], 1)
        strides[dim] = extent * (draw(st.sampled_from([1, 1, 1, 1, 2, 3, 5])) if cheap else 1)
        extent = strides[dim] * (shape[dim] + (draw(st.sampled_from([0, 0, 1, 3])) if cheap else 0))
    return View(shape, tuple(strides), draw(st.sampled_from([0, 1, 3, 64])))


@st.composite
def broadcast_views(draw: st.DrawFn, shape: Shape) -> View:
    """A source for `shape`: perhaps of lower rank, with dimensions of size 1 or of stride 0."""
    if draw(st.integers(0, 3)) > 0:
        return draw(views(shape))
    shape = shape[draw(st.integers(0, len(shape))) :] if draw(st.booleans()) else shape
    view = draw(views(tuple(draw(st.sampled_from([n, n, 1])) for n in shape)))
    if draw(st.booleans()):
        strides = tuple(step * (n > 1) for n, step in zip(view.shape, view.strides))
        return View(shape, strides, view.offset)
    return view


@st.composite
def window_views(draw: st.DrawFn, shape: Shape) -> View:
    """A source whose elements overlap each other, as those of `unfold` do."""
    return View(shape, tuple(draw(st.integers(1, 3)) for _ in shape), draw(st.integers(0, 1)))

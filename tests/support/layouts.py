"""Strategies for strided views, and a check that also watches the memory around dst."""

import math
from dataclasses import dataclass

import torch
from hypothesis import strategies as st
from oracle import OPAQUE, WORDS, assert_same, expected, natively, ordinary

import typedcopy

GUARD = 0xA5
# Around the sizes of registers, batches and tiles.
EDGES = [*range(1, 18), 31, 32, 33, 63, 64, 65, 127, 128, 129, 130, 255, 256, 257, 513, 1030, 9000]


@dataclass(frozen=True)
class View:
    shape: tuple
    strides: tuple
    offset: int = 0

    @property
    def span(self):
        return self.offset + 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides))

    def of(self, storage):
        return storage.as_strided(self.shape, self.strides, self.offset)


@st.composite
def shapes(draw, max_elements=120_000):
    shape = []
    for _ in range(draw(st.sampled_from([0, 1, 2, 2, 2, 2, 3, 3, 3, 4, 5, 7]))):
        room = max_elements // math.prod(shape)
        shape.append(draw(st.sampled_from([n for n in EDGES if n <= room])))
    return tuple(draw(st.permutations(shape)))


@st.composite
def views(draw, shape):
    """A permuted, sliced and stepped view. No two of its elements share memory."""
    strides, extent = [0] * len(shape), 1
    rough = draw(st.booleans())
    for dim in reversed(draw(st.permutations(range(len(shape))))):
        cheap = rough and extent < 200_000
        strides[dim] = extent * (draw(st.sampled_from([1, 1, 1, 1, 2, 3, 5])) if cheap else 1)
        extent = strides[dim] * (shape[dim] + (draw(st.sampled_from([0, 0, 1, 3])) if cheap else 0))
    return View(shape, tuple(strides), draw(st.sampled_from([0, 1, 3, 64])))


@st.composite
def broadcast_views(draw, shape):
    """A source for `shape`: perhaps of lower rank, with dimensions of size 1 or of stride 0."""
    if draw(st.integers(0, 3)) > 0:
        return draw(views(shape))
    shape = shape[draw(st.integers(0, len(shape))) :] if draw(st.booleans()) else shape
    view = draw(views(tuple(draw(st.sampled_from([n, n, 1])) for n in shape)))
    if draw(st.booleans()):
        strides = tuple(step * (n > 1) for n, step in zip(view.shape, view.strides))
        return View(shape, strides, view.offset)
    return view


def guarded(view, dtype):
    """Storage for a view, with a margin, all of it filled with the guard byte."""
    return torch.full(((view.span + 130) * dtype.itemsize,), GUARD, dtype=torch.uint8).view(dtype)


def assert_written(storage, view, src):
    """`view` of the guarded storage holds `src`, and the rest of it is as it was."""
    want = guarded(view, storage.dtype)
    if storage.dtype in OPAQUE:
        view.of(want.view(WORDS[want.itemsize])).copy_(src.view(WORDS[src.itemsize]))
    else:
        view.of(want).copy_(expected(src, storage.dtype))
        assert_same(view.of(storage), view.of(want))
    assert torch.equal(storage.view(torch.uint8), want.view(torch.uint8)), "a stray write"


def check_copy(dst_view, dst_dtype, src_view, src_dtype):
    """Returns the plan that ran."""
    storage, src = guarded(dst_view, dst_dtype), src_view.of(ordinary(src_view.span, src_dtype))
    with natively():
        typedcopy.copy_(dst_view.of(storage), src)
    assert_written(storage, dst_view, src)
    return typedcopy.explain(dst_view.of(storage), src)


def view_of(tensor):
    return View(tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def meta(*shape):
    """For writing a View as torch expressions."""
    return torch.empty(shape, device="meta")

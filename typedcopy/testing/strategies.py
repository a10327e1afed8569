"""Hypothesis strategies for whole copies, and for their parts other than views."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from hypothesis import strategies as st
from torch import Tensor

from .cases import Case, Operand
from .layouts import View, broadcast_views, shapes, views, window_views
from .places import CPU, has_streams
from .values import DTYPES, as_rows, from_rows, has_numbers, legal_hard_values, mixed

Devices = Iterable[str | torch.device]
Dtypes = Iterable[torch.dtype] | None
Pair = tuple[torch.dtype, torch.dtype]  # of dst and src
Route = tuple[torch.device, torch.device]

_FLOATS = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_COMPLEX = {torch.complex64, torch.complex128}
_NEGATABLE = {*_FLOATS, *_COMPLEX, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}


def all_pairs(dtypes: Dtypes) -> list[Pair]:
    chosen = DTYPES if dtypes is None else list(dict.fromkeys(dtypes))
    if not chosen or not all(isinstance(dtype, torch.dtype) for dtype in chosen):
        raise ValueError(f"dtypes must be None or some torch dtypes, not {chosen}")
    pairs = itertools.product(chosen, repeat=2)
    return [
        (dst, src) for dst, src in pairs if dst == src or (has_numbers(dst) and has_numbers(src))
    ]


def all_routes(devices: Devices) -> list[Route]:
    if isinstance(devices, str | torch.device):
        devices = [devices]
    # A tensor's device has the index that a name may leave out.
    chosen = dict.fromkeys(torch.empty(0, device=device).device for device in devices)
    if not chosen:
        raise ValueError("devices must name at least one device")
    return list(itertools.product(chosen, chosen))


def may_negate(dtype: torch.dtype, pair: Pair, strict: bool) -> bool:
    """torch may negate before a cast or after it, so it defines only casts that do not care."""
    is_indifferent = pair[0] == pair[1] or {*pair} <= _FLOATS or {*pair} <= _COMPLEX
    return dtype in _NEGATABLE and (strict or is_indifferent)


def dtype_pairs(dtypes: Dtypes = None) -> st.SearchStrategy[Pair]:
    """(dst, src). Half of them have one dtype twice, since such copies take paths of their own."""
    pairs = all_pairs(dtypes)
    return st.sampled_from([pair for pair in pairs if pair[0] == pair[1]]) | st.sampled_from(pairs)


def device_pairs(devices: Devices) -> st.SearchStrategy[Route]:
    """(dst, src)."""
    return st.sampled_from(all_routes(devices))


@st.composite
def samples(draw: st.DrawFn, dtype: torch.dtype) -> Tensor:
    """A flat CPU tensor: a stretch of the hard values, or some of those among ordinary ones."""
    if draw(st.integers(0, 3)) < 3:
        return from_rows(as_rows(mixed(dtype, draw(st.integers(0, 7)))).clone(), dtype)
    hard = legal_hard_values(dtype)
    start = draw(st.integers(0, len(hard) - 1))
    return from_rows(as_rows(hard)[start : start + 1021].clone(), dtype)


@st.composite
def _sharing(draw: st.DrawFn, dst: View, strict: bool) -> tuple[View, View]:
    """Two views of one memory. torch defines a copy only if they are the same, or do not touch."""
    spread = View(dst.shape, tuple(2 * step for step in dst.strides), 2 * dst.offset)
    choices = [(dst, dst), (spread, replace(spread, offset=spread.offset + 1))]
    if strict:
        shifted = replace(dst, offset=dst.offset + draw(st.integers(1, 9)))
        choices += [(dst, shifted), (shifted, dst), (dst, draw(broadcast_views(dst.shape)))]
    return draw(st.sampled_from(choices))


@st.composite
def _copies(
    draw: st.DrawFn,
    routes: st.SearchStrategy[Route],
    pairs: st.SearchStrategy[Pair],
    strict: bool,
    max_elements: int,
) -> Case:
    def one_in(count: int) -> bool:
        return draw(st.sampled_from([False] * (count - 1) + [True]))

    route, pair, shape = draw(routes), draw(pairs), draw(shapes(max_elements))
    if shape and one_in(25):
        dim = draw(st.integers(0, len(shape) - 1))
        shape = (*shape[:dim], 0, *shape[dim + 1 :])
    layouts: Sequence[View] = [draw(views(shape))]
    shares_memory = route[0] == route[1] and pair[0] == pair[1] and one_in(4)
    if shares_memory:
        layouts = draw(_sharing(layouts[0], strict))
    else:
        layouts = [*layouts, draw(window_views(shape) if one_in(12) else broadcast_views(shape))]

    may_be_lazy, streams = strict or not shares_memory, any(map(has_streams, route))
    dst, src = (
        Operand(
            dtype,
            view,
            device,
            is_pinned=streams and device == CPU and one_in(2),
            is_conj=may_be_lazy and dtype.is_complex and one_in(3),
            is_neg=may_be_lazy and may_negate(dtype, pair, strict) and one_in(6),
        )
        for dtype, view, device in zip(pair, layouts, route)
    )
    accelerator = src.device if dst.device == CPU else dst.device
    return Case(
        dst,
        src,
        draw(samples(src.dtype)),
        non_blocking=one_in(2),
        on_side_stream=has_streams(accelerator) and one_in(6),
        shares_memory=shares_memory,
        is_strict=strict,
    )


def copies(
    devices: Devices = ("cpu",),
    dtypes: Dtypes = None,
    *,
    strict: bool = False,
    max_elements: int = 120_000,
) -> st.SearchStrategy[Case]:
    """The random cases of `check_copy`, which explains the arguments."""
    return _copies(device_pairs(devices), dtype_pairs(dtypes), strict, max_elements)

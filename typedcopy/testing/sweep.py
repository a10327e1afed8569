"""The cases that are not left to chance: each pair of dtypes and devices in each kind of view."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from .cases import Case, Operand
from .layouts import View, meta, view_of
from .places import CPU, has_streams
from .strategies import Pair, Route, may_negate
from .values import legal_hard_values, mixed

_RUN = view_of(meta(263))
_TRANSPOSED = view_of(meta(130, 260)), view_of(meta(260, 130).t())
# The views of dst and src.
_LAYOUTS = [
    _TRANSPOSED,
    *(
        (view_of(dst), view_of(src))
        for dst, src in [
            (meta(), meta()),
            (meta(3, 0), meta(3, 0)),
            (meta(1031)[1:], meta(1033)[3:]),  # misaligned
            (meta(9, 80)[:, 3:70], meta(9, 72)[:, :67]),  # rows
            (meta(600)[1::2], meta(300)),  # into gaps
            (meta(37, 70), meta(70)),  # a row, broadcast
            (meta(70, 37).t(), meta(37, 1).expand(37, 70)),  # a column
            (meta(2, 3, 9, 33), meta(2, 9, 33, 3).permute(0, 3, 1, 2)),  # images to planes
        ]
    ),
]
# These are for only some pairs. They are large enough for threads, and for a transfer in pieces.
_LARGE = [
    (view_of(meta(1100, 1030)), view_of(meta(1030, 1100).t())),
    (view_of(meta(2_200_003)), view_of(meta(2_200_003))),
]
_COMMON = [
    (torch.float32, torch.float32),
    (torch.bfloat16, torch.float32),
    (torch.float16, torch.float32),
    (torch.float32, torch.uint8),
]
_HUGE = view_of(meta(2**24 + 77))  # more elements than a float32 can count


def _with_views(case: Case, dst: View, src: View) -> Case:
    return replace(case, dst=replace(case.dst, view=dst), src=replace(case.src, view=src))


def _lazy(case: Case) -> Iterator[Case]:
    pair = case.dst.dtype, case.src.dtype
    for side, operand in ("src", case.src), ("dst", case.dst):
        variants = [replace(operand, is_conj=True)] if operand.dtype.is_complex else []
        if may_negate(operand.dtype, pair, case.is_strict):
            variants.append(replace(operand, is_neg=True))
        for variant in variants:
            yield replace(case, dst=variant) if side == "dst" else replace(case, src=variant)


def _timings(case: Case) -> Iterator[Case]:
    """Each way for a caller to wait, and each kind of host memory."""
    variants = [case]
    if has_streams(case.accelerator):
        dst, src = (replace(x, is_pinned=x.device == CPU) for x in (case.dst, case.src))
        variants.append(replace(case, dst=dst, src=src))
        variants += [replace(variant, on_side_stream=True) for variant in variants]
    for variant in variants:
        yield variant
        yield replace(variant, non_blocking=True)


def _overlaps(case: Case) -> Iterator[Case]:
    x = meta(70, 70)
    for dst, src in (x[:, 1:], x[:, :-1]), (x[:-1], x[1:]), (x, x.t()):
        yield replace(_with_views(case, view_of(dst), view_of(src)), shares_memory=True)


def _of_every_pair(plain: Case) -> Iterator[Case]:
    hard = legal_hard_values(plain.src.dtype)
    run, stepped = view_of(meta(len(hard))), view_of(meta(2 * len(hard))[::2])
    yield replace(_with_views(plain, run, run), values=hard)
    yield replace(_with_views(plain, stepped, run), values=hard, non_blocking=True)
    yield from (_with_views(plain, *views) for views in _LAYOUTS)
    yield from _lazy(plain)
    is_one_place = plain.dst.dtype == plain.src.dtype and plain.dst.device == plain.src.device
    if plain.is_strict and is_one_place:
        yield from _overlaps(plain)


def sweep(
    routes: Sequence[Route], pairs: Sequence[Pair], strict: bool, seed: int
) -> Iterator[Case]:
    """The small cases come first, so that a common fault is found at once."""
    plain = [
        Case(Operand(dst, _RUN, to), Operand(src, _RUN, source), mixed(src, seed), is_strict=strict)
        for to, source in routes
        for dst, src in pairs
    ]
    for case in plain:
        yield from _of_every_pair(case)
    for first in range(0, len(plain), len(pairs)):
        on_route = plain[first : first + len(pairs)]
        some = random.Random(seed).sample(on_route, min(len(on_route), 8))
        some += [case for case in on_route if (case.dst.dtype, case.src.dtype) in _COMMON]
        for case in some:
            yield from _timings(case)
            yield from _timings(_with_views(case, *_TRANSPOSED))
            yield from (_with_views(case, *views) for views in _LARGE)
        narrowest = min(
            on_route, key=lambda case: case.dst.dtype.itemsize + case.src.dtype.itemsize
        )
        yield _with_views(narrowest, _HUGE, _HUGE)

"""Makes a failed case as plain as it can be and still fail.

Hypothesis shrinks only what it drew, and most failures come from the cases of sweep.py.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from .cases import Case, CopyFunction, Fault, Operand
from .layouts import View, meta, view_of
from .values import DTYPES

_MOST_TRIALS = 600


def _plainer_operands(operand: Operand) -> Iterator[Operand]:
    view = operand.view
    yield replace(operand, is_conj=False)
    yield replace(operand, is_neg=False)
    yield replace(operand, is_pinned=False)
    yield replace(operand, view=replace(view, offset=0))
    order = sorted(range(len(view.shape)), key=lambda dim: -view.strides[dim])
    without_gaps = torch.empty_permuted(view.shape, order, device="meta")
    contiguous = view_of(meta(*view.shape)).strides
    if view.strides != contiguous:
        yield replace(operand, view=replace(view, strides=contiguous))
        if view_of(without_gaps).span + view.offset < view.span:
            yield replace(operand, view=replace(view, strides=without_gaps.stride()))


def _resized(view: View, dim: int, size: int | None) -> View:
    """`dim` counts from the end, as broadcasting does. A size of None drops the dimension."""
    shape, strides = list(view.shape), list(view.strides)
    if -dim > len(shape):
        return view
    if size is None:
        del shape[dim], strides[dim]
    else:
        shape[dim] = min(shape[dim], size)
    return View(tuple(shape), tuple(strides), view.offset)


def _smaller(case: Case) -> Iterator[Case]:
    shape = case.dst.view.shape
    for dim in range(-len(shape), 0):
        n = shape[dim]
        sizes = [None] if n == 1 else [1, 2, *(n - (n >> k) for k in range(1, n.bit_length()))]
        for size in dict.fromkeys(sizes):
            dst, src = (replace(x, view=_resized(x.view, dim, size)) for x in (case.dst, case.src))
            if dst != case.dst:
                yield replace(case, dst=dst, src=src)


def _other_values(case: Case) -> Iterator[Tensor]:
    values, count = case.values, len(case.values)
    if count > 11 and values.dtype in DTYPES:
        for period, fraction in itertools.product((7, 11), (0, 0.7)):
            counting = torch.arange(period) + 1.0 + fraction
            yield torch.complex(counting, counting).to(values.dtype)
    if count > 1:
        yield from (values[: count // 2], values[count // 2 :])


def _candidates(case: Case) -> Iterator[Case]:
    if case.non_blocking:
        yield replace(case, non_blocking=False)
    if case.on_side_stream:
        yield replace(case, on_side_stream=False)
    if case.shares_memory:
        yield replace(case, shares_memory=False)
    yield from (replace(case, values=values) for values in _other_values(case))
    yield from _smaller(case)
    if case.is_strict or not case.shares_memory:  # or the views might come to overlap
        yield from (replace(case, dst=x) for x in _plainer_operands(case.dst) if x != case.dst)
        yield from (replace(case, src=x) for x in _plainer_operands(case.src) if x != case.src)
    if len(case.values) > 2:
        yield from (replace(case, values=rest) for rest in (case.values[1:], case.values[:-1]))


def shrink(copy: CopyFunction, case: Case, fault: Fault) -> tuple[Case, Fault]:
    candidates = _candidates(case)
    for _ in range(_MOST_TRIALS):
        candidate = next(candidates, None)
        if candidate is None:
            break
        found = candidate.fault(copy)
        if found and type(found.error) is type(fault.error):
            case, fault, candidates = candidate, found, _candidates(candidate)
    return case, fault

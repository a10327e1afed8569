"""A failed case as a few lines of plain torch, which take the same steps as `Case.fault`."""

import re
from collections.abc import Iterator

import torch
from torch import Tensor

from .cases import BUSY_BYTES, Case, Fault, Operand
from .layouts import GUARD, MARGIN
from .places import CPU, has_streams
from .values import DTYPES, WORDS


def _literal(values: Tensor, count: int) -> str:
    """The values, repeated to that length. They are written as bits if numbers would lose any."""
    values = values[:count]
    repeats = -(-count // len(values))

    def listed(items: list[str], dtype: torch.dtype) -> str:
        times = f" * {repeats}" if repeats > 1 else ""
        return f"torch.tensor([{', '.join(items)}]{times}, dtype={dtype})"

    raw = values.view(torch.uint8)
    numbers = values.tolist() if values.dtype in DTYPES else []
    if numbers and torch.equal(torch.tensor(numbers, dtype=values.dtype).view(torch.uint8), raw):
        items = [f"complex({x.real}, {x.imag})" if type(x) is complex else str(x) for x in numbers]
        text = listed([re.sub("inf|nan", r"torch.\g<0>", item) for item in items], values.dtype)
    else:
        word = WORDS[min(values.itemsize, 8)]
        text = f"{listed(list(map(hex, values.view(word).tolist())), word)}.view({values.dtype})"
    return text + (f"[:{count}]" if repeats * len(values) > count else "")


def _placing(case: Case, operand: Operand, name: str, contents: str) -> Iterator[str]:
    to = f".to({str(operand.device)!r}"
    if operand.is_pinned:
        contents += ".pin_memory()"
    elif operand.device != CPU and case.on_side_stream:
        busy = f"torch.empty({BUSY_BYTES}, dtype=torch.uint8, pin_memory=True)"
        yield f"{busy}{to}, non_blocking=True)  # keeps the stream busy"
        contents += f".pin_memory(){to}, non_blocking=True)"
    elif operand.device != CPU:
        contents += f"{to})"
    yield f"{name}_memory = {contents}"


def _viewing(operand: Operand, name: str) -> str:
    view = operand.view
    text = f"{name}_memory.as_strided({view.shape}, {view.strides}, {view.offset})"
    text += ".conj()" if operand.is_conj else ""
    return f"{name} = torch._neg_view({text})" if operand.is_neg else f"{name} = {text}"


def script(case: Case, fault: Fault, function: str) -> Iterator[str]:
    """`function` is the name under which the lines call the copy."""
    dst, src = case.dst, case.src
    if case.on_side_stream:
        yield f"torch.accelerator.set_stream(torch.Stream({str(case.accelerator)!r}))"
    yield from _placing(case, src, "src", _literal(case.values, case.src_elements))
    if case.shares_memory:
        yield "dst_memory = src_memory"
    else:
        count = (dst.view.span + MARGIN) * dst.dtype.itemsize
        guards = f"torch.full(({count},), {GUARD:#x}, dtype=torch.uint8).view({dst.dtype})"
        yield from _placing(case, dst, "dst", guards)
    yield _viewing(src, "src")
    yield _viewing(dst, "dst")
    yield f"{function}(dst, src, {case.non_blocking})"
    if case.frees_src_on_return and "src_memory" not in fault.assertion:
        yield "src_memory.view(torch.uint8).zero_()  # which the copy has read by now"
    if case.non_blocking or dst.device != CPU:
        for device in filter(has_streams, dict.fromkeys([src.device, dst.device])):
            yield f"torch.accelerator.current_stream({str(device)!r}).synchronize()"
    if fault.assertion:
        yield fault.assertion

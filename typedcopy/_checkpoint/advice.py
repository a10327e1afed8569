"""Finds the options that would work, for a refusal to name. Each is tried before it is named."""

import math
from contextlib import suppress
from dataclasses import replace

from .choice import UNKNOWN, Chooser
from .contents import Contents
from .decisions import Decider
from .errors import CastError
from .layouts import WRITERS
from .request import Request
from .source import Source

_BLOCKS = 128, 64, 32, 16, 8


def _quantised_size(chooser: Chooser) -> int:
    left = chooser.left({})
    return sum(weight.size for weight in chooser.matrices if weight.name not in left)


def _best_block(chooser: Chooser, to: str) -> int | None:
    """The largest block that quantises nearly as much as any."""
    left = chooser.left({})
    misfits = (x for x in chooser.matrices if left.get(x.name, "").endswith("see --block"))
    common = math.gcd(*(size for weight in misfits for size in weight.shape))
    sizes = {}
    for block in (*_BLOCKS, common) if 0 < common < _BLOCKS[0] else _BLOCKS:
        with suppress(CastError):
            sizes[block] = _quantised_size(replace(chooser, writer=WRITERS[to](block)))
    most = max(sizes.values())
    return next(block for block, size in sizes.items() if size >= 0.9 * most) if most else None


def alternatives(source: Source, found: Contents, request: Request) -> str | None:
    """Continues the sentence of a refusal."""

    def works(other: Request) -> bool:
        try:
            Decider(source, found, other).decide()
        except CastError:
            return False
        return True

    if not (writer := request.writer()):
        return None
    chooser, options = Decider(source, found, request).chooser(writer), []
    block = _best_block(chooser, request.to) if writer.takes_block else None
    if block and works(replace(request, block=block)):
        options.append(f"--block {block}")
    else:
        others = (to for to in WRITERS if to != request.to)
        if to := next((x for x in others if works(replace(request, to=x, block=None))), None):
            options.append(f"--to {to}")
    if not request.is_for_vllm and works(replace(request, is_for_vllm=True)):
        options.append("--for vllm")
    if options:
        return f"use {' or '.join(options)}"
    if UNKNOWN in chooser.left({}).values():
        return "name the linear layers with --include"
    return "--to bfloat16 or float16 would work"

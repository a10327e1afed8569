"""Finds the options that would work, for a refusal to name. Each is tried before it is named."""

import math
from contextlib import suppress
from dataclasses import replace

from ..errors import CastError
from ..layouts import WRITERS
from ..layouts.contents import Contents
from ..layouts.protocol import Writer
from ..model import reasons
from .choice import Chooser
from .decisions import decide
from .request import Request
from .subject import Subject, study

_BLOCKS = 128, 64, 32, 16, 8


def _with_block(subject: Subject, block: int) -> Subject:
    new = replace(subject.request, block=block).types()
    types = {key: new[x.name] if isinstance(x, Writer) else x for key, x in subject.types.items()}
    return replace(subject, writers=[x for x in new.values() if isinstance(x, Writer)], types=types)


def _best_block(subject: Subject) -> int | None:
    """The largest block that quantises nearly as much as any."""
    chooser = Chooser(subject)
    misfits = (name for name, reason in chooser.left().items() if reason.remedy == "--block")
    common = math.gcd(*(size for name in misfits for size in chooser.matrices[name].shape))
    sizes = {}
    for block in (*_BLOCKS, common) if 0 < common < _BLOCKS[0] else _BLOCKS:
        with suppress(CastError):  # for a block that the weight layout does not take
            other = Chooser(_with_block(subject, block))
            sizes[block] = other.size(other.matrices.keys() - other.left().keys())
    most = max(sizes.values())
    return next(block for block, size in sizes.items() if size >= 0.9 * most) if most else None


def alternatives(subject: Subject, found: Contents) -> str:
    """Returns the end of a refusal's message, which names options that would work."""

    def works(other: Request) -> bool:
        try:
            decide(study(subject.source, found, other), found)
        except CastError:
            return False
        return True

    request, options = subject.request, []
    block = _best_block(subject) if any(x.takes_block for x in subject.writers) else None
    if block and works(replace(request, block=block)):
        options.append(f"--block {block}")
    elif not request.layers:
        nearest = sorted(WRITERS, key=lambda to: WRITERS[to](None).bits != subject.writers[0].bits)
        others = (replace(request, to=to, block=None) for to in nearest if to != request.to)
        if other := next(filter(works, others), None):
            options.append(f"--to {other.to}")
    if not request.is_for_vllm and works(replace(request, is_for_vllm=True)):
        options.append("--for vllm")
    if not options and request.layers:
        named = replace(request, include=(*request.include, *(x for x, _ in request.layers)))
        return "name it with --include too" if works(named) else "change --layer"
    if not options and reasons.UNKNOWN in Chooser(subject).left().values():
        return "name the linear layers with --include"
    return f"use {' or '.join(options or ['--to bfloat16'])}"

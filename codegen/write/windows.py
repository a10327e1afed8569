"""Finds the indices in a body kernel that follow a loop, such as the `j + 1` of `u(i, j + 1)`.

These are only hints, so the text need not be parsed. BodyTensor in engine/declared/body.h skips a
check only where the index really lies in its window, and the window lies in the tensor.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..model import Body

_INNERMOST = re.compile(r"(?:\b(\w+)\s*)?\(([^()]*)\)")
_MOST_NESTING = 8
_INDEX = re.compile(r"\s*(\w+)\s*(?:\+\s*([0-9]{1,6})\s*)?")


@dataclass(frozen=True)
class Window:
    """Along a dimension of a tensor, the code takes `width` indices from that of a loop on."""

    tensor: int
    dimension: int
    loop: int
    width: int


def _calls(text: str) -> Iterator[tuple[str, str]]:
    """The name and the arguments of each call. An argument has a ? for each call within it."""
    for _ in range(_MOST_NESTING):
        yield from _INNERMOST.findall(text)
        text = _INNERMOST.sub("?", text)


def windows(body: Body, tensors: Mapping[str, int], ranks: Mapping[str, int]) -> list[Window]:
    """`tensors` has the place of each tensor in the Body. A dimension gets at most one window."""
    loops = {name: loop for loop, (name, _) in enumerate(body.each)}
    found: dict[tuple[int, int], Window] = {}
    for name, indices in _calls(body.code.text):
        if name not in tensors:
            continue
        for dimension, text in enumerate(indices.split(",")[: ranks[name]]):
            index = _INDEX.fullmatch(text)
            if not index or index[1] not in loops:
                continue
            window = Window(tensors[name], dimension, loops[index[1]], int(index[2] or 0) + 1)
            known = found.setdefault((window.tensor, dimension), window)
            if window.loop == known.loop and window.width > known.width:
                found[window.tensor, dimension] = window
    return list(found.values())

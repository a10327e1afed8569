"""Cuts a stack of matrices into rectangles of bounded size, and moves those to and from files.

The safetensors library cannot do this part. It either maps a whole shard, which fails for one that
is larger than memory, or reads a whole tensor for each slice of it.
"""

import ctypes
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from ..errors import CastError, trying_to
from .shards import Place

# Tile sizes, in elements. The usual tile stays in the cache from its read to its write.
USUAL = 1 << 20
LARGEST = 1 << 24
LARGEST_BLOCK = 4096  # along each side, so that a tile holds one
_TALL = 4096

Stack = tuple[int, int, int]  # matrices, rows, columns


@dataclass(frozen=True)
class Tile:
    matrix: int
    rows: range
    columns: range

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)


def cut(
    matrices: range, rows: range, columns: int, grain: tuple[int, int], is_tall: bool = False
) -> Iterator[Tile]:
    """Tiles start at multiples of `grain`. They have whole rows, unless those are very long.

    What is stored transposed is read across its rows, so it needs tall tiles.
    """
    if not (matrices and rows and columns):
        return
    wanted = min(_TALL, LARGEST // grain[1]) if is_tall else 0
    height = min(len(rows), max(1, max(wanted, USUAL // columns) // grain[0]) * grain[0])
    width = max(1, LARGEST // height // grain[1]) * grain[1]
    corners = product(rows[::height], range(0, columns, width))
    for matrix, (top, left) in product(matrices, corners):
        bottom, right = min(rows.stop, top + height), min(columns, left + width)
        yield Tile(matrix, range(top, bottom), range(left, right))


def _runs(place: Place, stack: Stack, tile: Tile, data: Tensor) -> Iterator[tuple[memoryview, int]]:
    """Each piece of `data` that is contiguous in the file, and its offset there."""
    _, rows, columns = stack
    memory = memoryview((ctypes.c_char * data.nbytes).from_address(data.data_ptr()))
    first = (tile.matrix * rows + tile.rows.start) * columns + tile.columns.start
    length = data.nbytes if len(tile.columns) == columns else len(tile.columns) * data.itemsize
    for row, start in enumerate(range(0, data.nbytes, length)):
        yield memory[start : start + length], place.offset + (first + row * columns) * data.itemsize


def read(place: Place, stack: Stack, tile: Tile, dtype: torch.dtype) -> Tensor:
    data = torch.empty(tile.shape, dtype=dtype, device="cpu")
    with trying_to("read", place.path), place.path.open("rb", buffering=0) as file:
        for memory, offset in _runs(place, stack, tile, data):
            while memory:
                if not (count := os.preadv(file.fileno(), [memory], offset)):
                    raise CastError(f"{place.path} was truncated while it was being read")
                memory, offset = memory[count:], offset + count
    return data


def write(place: Place, stack: Stack, tile: Tile, data: Tensor) -> None:
    data = data.contiguous()
    with trying_to("write", place.path), place.path.open("r+b", buffering=0) as file:
        for memory, offset in _runs(place, stack, tile, data):
            while memory:
                count = os.pwrite(file.fileno(), memory, offset)
                memory, offset = memory[count:], offset + count
        if data.nbytes >= USUAL and len(tile.columns) == stack[2]:
            # This starts the disk write, which Linux would delay until a tenth of memory is dirty.
            os.posix_fadvise(
                file.fileno(), offset - data.nbytes, data.nbytes, os.POSIX_FADV_DONTNEED
            )

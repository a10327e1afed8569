"""A checkpoint as a mapping of dense tensors, which are decoded as they are read."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .._shipped import copy_
from .errors import CastError, trying_to
from .folders import inventory
from .layouts import contents
from .planning.precision import Precision
from .storage import source, tiles
from .storage.tiles import Tile
from .values.conversions import Conversion
from .values.encodings import WIDE
from .values.weights import Weight


class TensorInfo(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype  # for a quantised weight, that of the model


def _rows(weight: Weight, rows: slice | None) -> range:
    if rows is None:
        return range(weight.shape[0] if weight.shape else 1)
    if not isinstance(rows, slice):
        raise TypeError(f"rows must be a slice, not {type(rows).__name__}")
    if not weight.shape:
        raise ValueError(f"{weight.name} is a single number, and has no rows")
    if rows.step not in (None, 1):
        raise ValueError(f"rows must have a step of 1, not {rows.step}")
    return range(weight.shape[0])[rows]


def _check_out(out: Tensor, name: str, shape: tuple[int, ...], dtype: torch.dtype | None) -> None:
    if out.shape != shape:
        raise ValueError(f"out has the shape {list(out.shape)}, but {name} gives {list(shape)}")
    if dtype not in (None, out.dtype):
        raise ValueError(f"out is {out.dtype}, but dtype is {dtype}")
    if any(size > 1 and not stride for size, stride in zip(out.shape, out.stride())):
        raise ValueError("out is expanded, so several of its elements share memory")


class Checkpoint(Mapping[str, TensorInfo]):
    """The shape and dtype of each tensor of a model, by the name that it has when not quantised."""

    def __init__(self, path: Path) -> None:
        self._source = source.read(inventory.one_model(path))
        weights = contents.of(self._source).weights
        self._weights = {each.name: each for each in sorted(weights, key=lambda x: x.name)}
        self._precision = Precision.of(self._source.config or {}, weights)
        self._stamps = {self._source.files.folder / k: v for k, v in self._source.stamps.items()}

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *error: object) -> None:
        """No file is open between reads."""

    def __repr__(self) -> str:
        return f"<checkpoint of {len(self)} tensors in {str(self._source.files.path)!r}>"

    def __len__(self) -> int:
        return len(self._weights)

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __getitem__(self, name: str) -> TensorInfo:
        weight = self._weights[name]
        return TensorInfo(torch.Size(weight.shape), self._precision.unchanged(weight))

    def _check_unchanged(self, weight: Weight) -> None:
        for path in {self._source.places[spec.name].path for spec in weight.specs.values()}:
            with trying_to("read", path):
                now, then = os.stat(path), self._stamps[path]
            if (now.st_size, now.st_mtime_ns) != (then.size, then.modified):
                raise CastError(f"{path} has changed since it was opened")

    def _read_plain(self, conversion: Conversion, rows: range, out: Tensor) -> None:
        length = math.prod(out.shape[1:])
        step = max(1, tiles.USUAL // length)
        for start in range(0, len(rows), step):
            own = rows[start : start + step]
            tile = Tile(0, range(own.start * length, own.stop * length), range(1))
            piece = out[start : start + step]
            copy_(piece, conversion.values(self._source.places, tile).view(piece.shape))

    def _read_matrix(self, conversion: Conversion, matrix: int, rows: range, out: Tensor) -> None:
        is_direct = out.is_cpu and out.dtype == conversion.dtype
        for tile in conversion.tiles_in(range(matrix, matrix + 1), rows):
            top, bottom = max(tile.rows.start, rows.start), min(tile.rows.stop, rows.stop)
            columns = slice(tile.columns.start, tile.columns.stop)
            piece = out[top - rows.start : bottom - rows.start, columns]
            if is_direct and piece.shape == tile.shape:
                conversion.values(self._source.places, tile, piece)
            else:
                values = conversion.values(self._source.places, tile)
                copy_(piece, values[top - tile.rows.start : bottom - tile.rows.start])

    def _read(self, weight: Weight, rows: range, out: Tensor) -> None:
        if out.dtype in WIDE and weight.is_float:
            between = out.dtype
        else:
            between = weight.first.dtype if weight.is_plain else torch.float32
        conversion = Conversion.plain(weight, between)
        if weight.is_plain:
            self._read_plain(conversion, rows, out if weight.shape else out[None])
        elif len(weight.shape) == 2:
            self._read_matrix(conversion, 0, rows, out)
        else:
            first = rows.start * math.prod(weight.shape[1:-2])
            for matrix, index in enumerate(product(*map(range, out.shape[:-2])), first):
                self._read_matrix(conversion, matrix, range(weight.shape[-2]), out[index])

    def read(
        self,
        name: str,
        dtype: torch.dtype | None = None,
        *,
        rows: slice | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """Returns a tensor, decoded into `dtype` or into `out`, a tile at a time.

        `rows` picks along the first dimension. `out` may have any strides, and be on any device.
        The values are those that `cast` would write, and one that overflows `dtype` raises too.
        """
        weight = self._weights[name]
        wanted = _rows(weight, rows)
        shape = (len(wanted), *weight.shape[1:]) if weight.shape else ()
        if out is None:
            out = torch.empty(shape, dtype=dtype or self[name].dtype)
        _check_out(out, name, shape, dtype)
        self._check_unchanged(weight)
        on_cpu = nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
        if out.numel():
            with torch.no_grad(), on_cpu:
                self._read(weight, wanted, out)
        return out

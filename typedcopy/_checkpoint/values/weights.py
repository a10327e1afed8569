"""A weight: one dense tensor of the model, and the tensors that a checkpoint stores for it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..errors import CastError
from ..storage import tiles
from ..storage.shards import Place, Spec, dtype_name
from ..storage.tiles import Stack, Tile
from .encodings import (
    ALL,
    E8M0,
    Encoding,
    Inverted,
    Mx,
    Nvfp4,
    Part,
    Plain,
    Scaled,
    Whole,
    declared_block,
)

Places = Mapping[str, Place]

# A transposed weight is read across its rows, so its tiles must be tall.
_TALL = 4096


def _entries(cut: range, span: int, width: int = 1) -> range:
    return range(cut.start // span * width, -(-cut.stop // span) * width)


def _cover(part: Part, tile: Tile) -> Tile:
    """The elements of `part` that stand for `tile`."""
    rows, columns = part.span
    return Tile(tile.matrix, _entries(tile.rows, rows), _entries(tile.columns, columns, part.width))


def _grid(part: Part, rows: int, columns: int) -> tuple[int, int]:
    return _cover(part, Tile(0, range(rows), range(columns))).shape


def _decoding(weight: "Weight") -> Encoding:
    """Returns one canonical encoding for all whose codes and block scales mean the same."""
    if isinstance(weight.encoding, Nvfp4):
        return Nvfp4(global_scale_divides=True)
    block = declared_block("mxfp8")
    if weight.encoding == Scaled(torch.float8_e4m3fn, block):
        is_mx = weight.specs["scales"].dtype in E8M0 and weight.shape[-1] % block[1] == 0
        return Mx(8) if is_mx else weight.encoding
    return weight.encoding


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]
    encoding: Encoding
    specs: Mapping[str, Spec]  # by role, in the encoding's order
    is_transposed: bool = False  # each matrix is stored as its transpose

    @classmethod
    def plain(cls, spec: Spec) -> "Weight":
        return cls(spec.name, spec.shape, Plain(), {"values": spec})

    def __str__(self) -> str:
        return dtype_name(self.first.dtype) if self.is_plain else str(self.encoding)

    @property
    def is_plain(self) -> bool:
        return isinstance(self.encoding, Plain)

    @property
    def is_float(self) -> bool:
        return not self.is_plain or self.first.dtype.is_floating_point

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def first(self) -> Spec:
        return next(iter(self.specs.values()))

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for spec in self.specs.values())

    @property
    def stack(self) -> Stack:
        return math.prod(self.shape[:-2]), self.shape[-2], self.shape[-1]

    @property
    def grain(self) -> tuple[int, int]:
        """Tiles that start at multiples of this split no entry of any part."""
        spans = zip(*(part.span for part in self.encoding.parts().values()))
        rows, columns = (math.lcm(*(span for span in side if span != ALL)) for side in spans)
        return (math.lcm(columns, _TALL), rows) if self.is_transposed else (rows, columns)

    @property
    def is_dense_tensor(self) -> bool:
        """Whether it is all of one plain tensor, and so can be cut anywhere."""
        return self.is_plain

    def as_column(self) -> "Weight":
        """A plain weight of any rank, in a shape that can be cut anywhere."""
        return replace(self, shape=(self.size, 1))

    def _locate(self, part: Part, tile: Tile) -> tuple[Stack, Tile]:
        matrices, rows, columns = self.stack
        if self.is_transposed:
            rows, columns, tile = columns, rows, Tile(tile.matrix, tile.columns, tile.rows)
        return (matrices, *_grid(part, rows, columns)), _cover(part, tile)

    def _parts(self, places: Places, tile: Tile) -> dict[str, Tensor]:
        return {
            role: tiles.read(places[spec.name], *self._locate(part, tile), spec.dtype)
            for (role, part), spec in zip(self.encoding.parts().items(), self.specs.values())
        }

    def may_saturate(self, places: Places, tile: Tile, dtype: torch.dtype) -> bool:
        rows, columns = tile.shape
        shape = (columns, rows) if self.is_transposed else (rows, columns)
        return self.encoding.may_saturate(self._parts(places, tile), shape, dtype)

    def read(self, places: Places, tile: Tile, dtype: torch.dtype) -> Tensor:
        parts = self._parts(places, tile)
        if self.encoding == Plain() and self.first.dtype == dtype and not self.is_transposed:
            return parts["values"]
        values = torch.empty(tile.shape, dtype=dtype)
        self.encoding.decode(parts, values.T if self.is_transposed else values)
        return values

    def write(self, places: Places, tile: Tile, values: Tensor, amax: float) -> None:
        stored = values.T if self.is_transposed else values
        encoded = self.encoding.encode(stored, Whole(self.shape, amax))
        for role, part in self.encoding.parts().items():
            spec = self.specs[role]
            tiles.write(
                places[spec.name], *self._locate(part, tile), encoded[role].view(spec.dtype)
            )


@dataclass(frozen=True)
class Slice(Weight):
    """A plain matrix whose transpose is some columns of one matrix in a stored stack."""

    is_transposed: bool = True
    matrix: int = 0
    first_column: int = 0

    @property
    def is_dense_tensor(self) -> bool:
        return False

    @property
    def nbytes(self) -> int:
        return self.size * self.first.dtype.itemsize

    def _locate(self, part: Part, tile: Tile) -> tuple[Stack, Tile]:
        matrices, rows, columns = self.first.shape
        own = range(self.first_column + tile.rows.start, self.first_column + tile.rows.stop)
        return (matrices, rows, columns), Tile(self.matrix, tile.columns, own)


@dataclass(frozen=True)
class WeightLayout:
    """An encoding, with the name of each part. `{weight}` is a.b.weight where `{layer}` is a.b."""

    encoding: Encoding
    names: Mapping[str, str]  # by role

    def _name(self, role: str, weight: str) -> str:
        return self.names[role].format(weight=weight, layer=weight.rpartition(".")[0])

    def carry(self, weight: Weight) -> list[tuple[Weight, Weight]]:
        """Pairs each part of `weight` with its form here. Empty if the codes must change."""
        if _decoding(weight) != self.encoding:
            return []
        target = self.make(weight.name, weight.shape, weight.specs["scales"].dtype)
        pairs = []
        for role, new in target.specs.items():
            old = weight.specs[role]
            # Families label the same bytes with different dtypes.
            if old.dtype.itemsize == new.dtype.itemsize:
                old = replace(old, dtype=new.dtype)
            elif old.dtype == torch.uint8:
                old = replace(old, dtype=torch.float8_e8m0fnu)
            part = Weight.plain(old)
            if role == "global_scale" and weight.encoding != self.encoding:
                part = replace(part, encoding=Inverted())
            pairs.append((part, Weight.plain(new)))
        return pairs

    def find(self, name: str, shape: tuple[int, ...], tensors: Mapping[str, Spec]) -> Weight:
        """The weight `name`, once each of its parts is seen to be there and to fit."""
        if len(shape) < 2:
            raise CastError(f"{name} is quantised, but its shape {list(shape)} is not a matrix's")
        specs = {}
        for role, part in self.encoding.parts().items():
            spec = tensors.get(wanted := self._name(role, name))
            if spec is None:
                raise CastError(f"{wanted} is missing, and {name} cannot be decoded without it")
            grid = (*shape[:-2], *_grid(part, *shape[-2:]))
            # Writers differ on sizes of 1: a row's scale may be [N] or [N, 1].
            fits = [n for n in spec.shape if n != 1] == [n for n in grid if n != 1]
            if not fits or spec.dtype not in part.dtypes:
                dtype = spec.dtype if spec.dtype in part.dtypes else part.dtypes[0]
                raise CastError(
                    f"{wanted} is {spec}, but a weight of {list(shape)} in {self.encoding} needs "
                    f"{Spec(wanted, dtype, grid)}"
                )
            specs[role] = spec
        return Weight(name, shape, self.encoding, specs)

    def make(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Weight:
        """The weight that encodes a matrix of `dtype`."""
        specs = {}
        for role, part in self.encoding.parts().items():
            grid = (part.width,) if part.span == (ALL, ALL) else _grid(part, *shape)
            own = dtype if part.is_like_values else part.dtypes[0]
            specs[role] = Spec(self._name(role, name), own, grid)
        return Weight(name, shape, self.encoding, specs)

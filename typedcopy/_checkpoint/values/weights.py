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
    WIDE,
    Encoding,
    Inverted,
    Mx,
    Nvfp4,
    Packed,
    Part,
    Plain,
    Repeated,
    Scaled,
    Span,
    Whole,
    declared_block,
)

Places = Mapping[str, Place]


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


def _repeats(old: Encoding, new: Encoding) -> Span | None:
    """If `new` can keep the codes of `old`: how many of its blocks lie in one of those."""
    if old == new:
        return 1, 1
    if not (isinstance(old, Scaled | Packed) and isinstance(new, Scaled | Packed)):
        return None
    if replace(old, block=new.block) != new or "zero_points" in old.parts():
        return None
    if any(a != ALL and a % b for a, b in zip(old.block, new.block)):
        return None
    rows, columns = (ALL if a == ALL else a // b for a, b in zip(old.block, new.block))
    return rows, columns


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
        return (columns, rows) if self.is_transposed else (rows, columns)

    @property
    def has_power_scales(self) -> bool:
        return not self.is_plain and self.specs["scales"].dtype in E8M0

    @property
    def is_dense_tensor(self) -> bool:
        """Whether it is all of one plain tensor, and so can be cut anywhere."""
        return self.is_plain and not isinstance(self.encoding, Repeated)

    def as_column(self) -> "Weight":
        """A plain weight of any rank, in a shape that can be cut anywhere."""
        return replace(self, shape=(self.size, 1))

    def _in_stack(self, tile: Tile) -> tuple[Stack, Tile]:
        return self.stack, tile

    def _locate(self, part: Part, tile: Tile) -> tuple[Stack, Tile]:
        (matrices, rows, columns), tile = self._in_stack(tile)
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

    def read(
        self, places: Places, tile: Tile, dtype: torch.dtype, out: Tensor | None = None
    ) -> Tensor:
        parts = self._parts(places, tile)
        is_as_stored = self.encoding == Plain() and self.first.dtype == dtype
        if is_as_stored and not self.is_transposed and out is None:
            return parts["values"]
        values = torch.empty(tile.shape, dtype=dtype) if out is None else out
        self.encoding.decode(parts, values.T if self.is_transposed else values)
        return values

    def write(self, places: Places, tile: Tile, values: Tensor, whole: Whole) -> None:
        stored = values.T if self.is_transposed else values
        encoded = self.encoding.encode(stored, whole)
        for role, part in self.encoding.parts().items():
            spec = self.specs[role]
            tiles.write(
                places[spec.name], *self._locate(part, tile), encoded[role].view(spec.dtype)
            )


@dataclass(frozen=True)
class Slice(Weight):
    """Some rows of one matrix in a stack of experts, as a weight of its own."""

    matrix: int = 0
    first_row: int = 0
    whole: Stack = (0, 0, 0)  # with rows and columns that run as the slice's do
    stack_name: str = ""

    @property
    def is_dense_tensor(self) -> bool:
        return False

    @property
    def nbytes(self) -> int:
        return super().nbytes * self.size // max(1, math.prod(self.whole))

    def _in_stack(self, tile: Tile) -> tuple[Stack, Tile]:
        rows = range(self.first_row + tile.rows.start, self.first_row + tile.rows.stop)
        return self.whole, Tile(self.matrix, rows, tile.columns)


@dataclass(frozen=True)
class WeightLayout:
    """An encoding, with the name of each part. `{weight}` is a.b.weight where `{layer}` is a.b."""

    encoding: Encoding
    names: Mapping[str, str]  # by role
    is_transposed: bool = False

    def _name(self, role: str, weight: str) -> str:
        return self.names[role].format(weight=weight, layer=weight.rpartition(".")[0])

    def carry(self, weight: Weight) -> list[tuple[Weight, Weight]]:
        """Pairs each part of `weight` with its form here. Empty if the codes must change."""
        span = _repeats(_decoding(weight), self.encoding)
        if not span or isinstance(weight, Slice) or weight.is_transposed or self.is_transposed:
            return []
        dtype = weight.specs["scales"].dtype
        if self.encoding.parts()["scales"].is_like_values and dtype not in WIDE:
            return []
        target = self.make(weight.name, weight.shape, dtype)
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
            if role == "scales" and span != (1, 1):
                part = replace(part, shape=new.shape, encoding=Repeated(span))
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

    def shape_of(self, role: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        part = self.encoding.parts()[role]
        *stack, rows, columns = shape
        grid = _grid(part, columns, rows) if self.is_transposed else _grid(part, rows, columns)
        return (part.width,) if part.span == (ALL, ALL) else (*stack, *grid)

    def make(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Weight:
        """The weight that encodes values of `dtype`."""
        specs = {}
        for role, part in self.encoding.parts().items():
            own = dtype if part.is_like_values else part.dtypes[0]
            specs[role] = Spec(self._name(role, name), own, self.shape_of(role, shape))
        return Weight(name, shape, self.encoding, specs, self.is_transposed)

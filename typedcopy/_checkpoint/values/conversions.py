"""One weight on its way from SRC to DST, a tile at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..errors import CastError, UnfitValues
from ..storage import tiles
from ..storage.shards import Spec, dtype_name
from ..storage.tiles import Tile
from .encodings import Mx, Nvfp4, Whole, as_numbers
from .weights import Places, Weight


def _amax(values: Tensor) -> float:
    """The largest magnitude, or NaN if any value is NaN."""
    low, high = values.aminmax()
    return max(-float(low), float(high))


@dataclass(frozen=True, eq=False)
class Conversion:
    source: Weight
    target: Weight
    dtype: torch.dtype  # of the values between the two
    whole: Weight | None = None  # the quantised weight, if `source` is one of its parts

    @classmethod
    def plain(cls, weight: Weight, dtype: torch.dtype) -> "Conversion":
        return cls(weight, Weight.plain(Spec(weight.name, dtype, weight.shape)), dtype)

    @property
    def is_copy(self) -> bool:
        return self.source.is_plain and self.source == self.target

    @property
    def needs_amax(self) -> bool:
        return isinstance(self.target.encoding, Nvfp4)

    @cached_property
    def _ends(self) -> tuple[Weight, Weight]:
        if self.source.is_dense_tensor and self.target.is_dense_tensor:
            return self.source.as_column(), self.target.as_column()
        return self.source, self.target

    @property
    def _grain(self) -> tuple[int, int]:
        rows, columns = map(math.lcm, self.source.grain, self.target.grain)
        return rows, self.target.shape[-1] if self.target.encoding.has_row_scales else columns

    def __post_init__(self) -> None:
        if math.prod(self._grain) > tiles.LARGEST_BLOCK**2:
            raise CastError(
                f"the blocks of {self.source.name} in {self.source} and in {self.target} meet too "
                "rarely to be cut into tiles: cast it to bfloat16 first"
            )

    def tiles(self) -> Iterator[Tile]:
        matrices, rows, _ = self._ends[0].stack
        return self.tiles_in(range(matrices), range(rows))

    def tiles_in(self, matrices: range, rows: range) -> Iterator[Tile]:
        """The tiles that cover these rows, and so may have a few more."""
        (_, count, columns), (step, _) = self._ends[0].stack, self._grain
        covering = range(rows.start // step * step, min(count, -(-rows.stop // step) * step))
        is_tall = self.source.is_transposed or self.target.is_transposed
        return tiles.cut(matrices, covering, columns, self._grain, is_tall)

    def bytes_of(self, tile: Tile) -> float:
        return self.target.nbytes * tile.size / math.prod(self.target.shape)

    def check_scales(self, places: Places) -> None:
        weight = self.whole or self.source
        for role, spec in weight.specs.items():
            is_own = not self.whole or spec.name == self.source.name
            if role not in ("scales", "global_scale") or not is_own:
                continue
            dtype = as_numbers(torch.empty(0, dtype=spec.dtype)).dtype
            scales = Weight.plain(replace(spec, dtype=dtype)).as_column()
            divides = role == "global_scale" and weight.encoding == Nvfp4(True)
            for tile in tiles.cut(range(1), range(scales.size), 1, (1, 1)):
                amax = _amax(scales.read(places, tile, torch.float32))
                if not math.isfinite(amax) or (divides and not amax):
                    raise CastError(f"{spec.name} holds the scale {amax}, so its weight is lost")

    def _can_overflow(self) -> bool:
        stored = self.source.first.dtype
        if not self.source.is_plain or stored == self.dtype:
            return not self.source.is_plain
        return torch.finfo(stored).max > torch.finfo(self.dtype).max

    def _check(self, places: Places, tile: Tile, values: Tensor) -> None:
        """Raises if a tile's non-finite values come from overflow, or would be quantised."""
        source = self._ends[0]
        wide = source.read(places, tile, torch.float64 if source.is_plain else torch.float32)
        overflowed = values.isinf() & (wide.isfinite() | (not source.is_plain))
        if overflowed.any():
            raise UnfitValues(
                f"{source.name} holds {float(wide[overflowed][0]):g}, which overflows "
                f"{dtype_name(self.dtype)}"
            )
        if not self.target.is_plain:
            raise UnfitValues(
                f"{source.name} holds a NaN or an infinity, which would spoil its whole block: "
                "leave it with --skip"
            )

    def values(self, places: Places, tile: Tile, out: Tensor | None = None) -> Tensor:
        values = self._ends[0].read(places, tile, self.dtype, out)
        is_checked = self._can_overflow() or not self.target.is_plain
        if not is_checked or math.isfinite(_amax(values)):
            return values
        if not self.source.is_plain:
            self.check_scales(places)
        if self._ends[0].may_saturate(places, tile, self.dtype):
            largest = torch.finfo(self.dtype).max
            return values.clamp_(-largest, largest)
        self._check(places, tile, values)
        return values

    def amax(self, places: Places, tile: Tile) -> float:
        amax = _amax(self.values(places, tile))
        return Nvfp4.amax_to_fit_mxfp4(amax) if self.source.encoding == Mx(4) else amax

    def convert(self, sources: Places, targets: Places, tile: Tile, amax: float) -> None:
        whole = Whole(self.target.shape, amax, self.source.encoding, self.source.has_power_scales)
        self._ends[1].write(targets, tile, self.values(sources, tile), whole)

    def error(self, sources: Places, targets: Places) -> tuple[float, float]:
        """Returns the written weight's relative error in the 2-norm, and its largest error."""
        source, target = self._ends
        dtype = torch.float64 if source.first.dtype == torch.float64 else torch.float32
        size = change = largest = 0.0
        for tile in self.tiles():
            before = source.read(sources, tile, dtype).nan_to_num_(0, 0, 0)
            after = target.read(targets, tile, torch.float32).to(dtype)
            difference = after.nan_to_num_(0, 0, 0).sub_(before)
            size = math.hypot(size, torch.linalg.vector_norm(before, dtype=torch.float64))
            change = math.hypot(change, torch.linalg.vector_norm(difference, dtype=torch.float64))
            largest = max(largest, _amax(difference))
        return change / size if size else 0.0, abs(largest)

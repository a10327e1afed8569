"""A block format from a user's declarations, stored in an encoding that loaders know."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType

import torch
from torch import Tensor

from ... import formats
from ..._fused_casts import convert
from ..._shipped import to
from ...codegen.model import BlockFormat, FixedPoint
from .encodings import Encoding, Packed, Part, Scaled, Span, Tensors, Whole


@dataclass(frozen=True)
class Declared(Encoding):
    """The format's own kernels choose the elements and the scales, and `holder` stores them."""

    format: BlockFormat
    holder: Packed | Scaled
    module: ModuleType = field(compare=False, repr=False)  # of the declarations

    def __str__(self) -> str:
        return self.format.name

    def parts(self) -> Mapping[str, Part]:
        return self.holder.parts()

    def decode(self, parts: Tensors, out: Tensor) -> None:
        self.holder.decode(parts, out)

    def may_saturate(self, parts: Tensors, shape: Span, dtype: torch.dtype) -> bool:
        return self.holder.may_saturate(parts, shape, dtype)

    def _factors(self, values: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The elements and the scales as numbers, and the zero points if there are any."""
        options = {"search": True} if self.format.can_search else {}
        own = getattr(self.module.formats, self.format.name)
        codes, scales, *zeros = own.quantize(values, **options)
        ones = self.module.to(torch.ones(scales.shape), scales.dtype)
        elements = own.dequantize(codes, ones, *map(torch.zeros_like, zeros), dtype=torch.float32)
        return elements, self.module.to(scales, torch.float32), zeros

    def encode(self, values: Tensor, whole: Whole) -> Tensors:
        elements, scales, zeros = self._factors(values)
        if isinstance(element := self.format.element.format, FixedPoint):
            unit = 2.0**-element.fraction_bits
            elements, scales = elements / unit, scales * unit
        scales = to(scales, values.dtype)
        if isinstance(self.holder, Scaled):
            return {"codes": to(elements, self.holder.dtype), "scales": scales}
        if self.holder.bits == 8:
            codes = convert(elements, torch.uint8, bias=128)
        else:
            codes, _ = formats.int4.quantize(elements, scales=torch.ones(len(elements), 1).float())
        return self.holder.stored(whole, codes, scales, *zeros)

"""How the values of a weight follow from the tensors that store it. Nothing here knows a name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

import torch
from torch import Tensor

from ... import formats
from ..._fused_casts import convert, dequantize, quantize
from ..._shipped import copy_, interface
from ...codegen.model import BlockFormat
from ..storage.shards import dtype_name

ALL = 1 << 62  # a span that covers its whole dimension
ROW = 1, ALL
WIDE = torch.float32, torch.bfloat16, torch.float16
FLOAT8 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
E8M0 = torch.uint8, torch.float8_e8m0fnu
NIBBLES = torch.uint8, torch.int8, torch.float4_e2m1fn_x2
_LARGEST_E2M1, _LEAST_E4M3 = 6, 2.0**-9
_LARGEST_NVFP4 = _LARGEST_E2M1 * 448  # the largest code times the largest scale

Span = tuple[int, int]
Tensors = Mapping[str, Tensor]  # a tile of each part


@dataclass(frozen=True)
class Part:
    """One of the tensors that store a weight."""

    dtypes: tuple[torch.dtype, ...]  # those that are read; the first is written
    span: Span  # the rows and columns of the weight that one entry stands for
    width: int = 1  # the elements in an entry
    is_like_values: bool = False  # it is written in the dtype of the values, not in dtypes[0]


@dataclass(frozen=True)
class Whole:
    """What a tile must know about the weight that it is cut from."""

    shape: tuple[int, ...]
    amax: float  # the largest magnitude, if the encoding has a global scale
    source: "Encoding"
    # The source's scales are powers of two, so its values stay exact only under such scales.
    had_power_scales: bool


class Encoding(ABC):
    @abstractmethod
    def parts(self) -> Mapping[str, Part]:
        """The stored tensors by role. The first holds the values or their codes."""

    @abstractmethod
    def decode(self, parts: Tensors, out: Tensor) -> None: ...

    @abstractmethod
    def encode(self, values: Tensor, whole: Whole) -> Tensors: ...

    @property
    def has_row_scales(self) -> bool:
        return any(part.span == ROW for part in self.parts().values())

    def misfit(self, rows: int, columns: int) -> str | None:
        """Why a matrix of this shape cannot be encoded, if it cannot."""
        block = self.parts()["scales"].span[1]
        if block == ALL or columns % block == 0:
            return None
        return f"{columns} columns are not a multiple of {block}"

    def may_saturate(self, parts: Tensors, shape: Span, dtype: torch.dtype) -> bool:
        """Whether values that pass the range of `dtype` do so only by this encoding's rounding."""
        return False

    def _decoded_amax(self, parts: Tensors, shape: Span, halved_scales: Tensor) -> float:
        """The amax of a tile. It is decoded at half scale, since it may overflow float32."""
        halves = torch.empty(shape, dtype=torch.float32)
        self.decode({**parts, "scales": halved_scales}, halves)
        return 2 * float(halves.abs().max())


@dataclass(frozen=True)
class Plain(Encoding):
    def parts(self) -> Mapping[str, Part]:
        return {"values": Part((), (1, 1), is_like_values=True)}

    def decode(self, parts: Tensors, out: Tensor) -> None:
        copy_(out, parts["values"])

    def encode(self, values: Tensor, whole: Whole) -> Tensors:
        return {"values": values}


@dataclass(frozen=True)
class Inverted(Plain):
    """Positive numbers that are stored as their reciprocals."""

    def decode(self, parts: Tensors, out: Tensor) -> None:
        copy_(out, 1 / parts["values"].float().clamp(min=torch.finfo(torch.float32).tiny))


@dataclass(frozen=True)
class Repeated(Plain):
    """A grid of scales, each stored once for a span of the grid."""

    span: Span

    def parts(self) -> Mapping[str, Part]:
        return {"values": Part((), self.span, is_like_values=True)}

    def decode(self, parts: Tensors, out: Tensor) -> None:
        copy_(out, _spread(parts["values"], self.span, out))


def _spread(grid: Tensor, span: Span, like: Tensor) -> Tensor:
    """Repeats each entry of `grid` over its span of a matrix `like`."""
    rows, columns = (torch.arange(size) // length for size, length in zip(like.shape, span))
    return grid[rows[:, None], columns]


def _powers_above(scales: Tensor) -> Tensor:
    return scales.double().log2().ceil().clamp(min=-126).exp2().float()


def _describe(block: Span) -> str:
    return "x".join("all" if size == ALL else str(size) for size in block)


def _ceiling(dtype: torch.dtype) -> float:
    """What a dtype's largest values round up to, if their scale is a power of two."""
    return 2.0 ** math.ceil(math.log2(torch.finfo(dtype).max))


def as_numbers(scales: Tensor) -> Tensor:
    """Scales that are stored as bytes are exponents."""
    return scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales


def _scale(codes: Tensor, scales: Tensor, zeros: Tensor | None, block: Span, out: Tensor) -> None:
    """`out = (codes - zeros) * scales`, with the last two spread over their blocks."""
    if zeros is not None:
        codes = convert(codes, torch.float32, bias=-_spread(zeros.float(), block, out))
    sizes = [min(size, length) for size, length in zip(out.shape, block)]
    dequantize(codes, as_numbers(scales), out.dtype, block=sizes, out=out)


@dataclass(frozen=True)
class Scaled(Encoding):
    """A byte for each value, and a scale for each block. The last blocks may be ragged."""

    dtype: torch.dtype
    block: Span
    has_zero_points: bool = False
    # If given, new scales are powers of two, written in this dtype. It does not affect decoding.
    power_of_two_dtype: torch.dtype | None = field(default=None, compare=False)
    is_scaled_like_values: bool = field(default=False, compare=False)  # and not in float32

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}/{_describe(self.block)}"

    def parts(self) -> Mapping[str, Part]:
        dtypes = self.power_of_two_dtype or torch.float32, *WIDE, *E8M0
        scales = Part(dtypes, self.block, is_like_values=self.is_scaled_like_values)
        parts = {"codes": Part((self.dtype,), (1, 1)), "scales": scales}
        if self.has_zero_points:
            parts["zero_points"] = Part((self.dtype,), self.block)
        return parts

    def decode(self, parts: Tensors, out: Tensor) -> None:
        _scale(parts["codes"], parts["scales"], parts.get("zero_points"), self.block, out)

    @property
    def _ends(self) -> torch.finfo | torch.iinfo:
        return torch.finfo(self.dtype) if self.dtype.is_floating_point else torch.iinfo(self.dtype)

    def _least_scales(self, values: Tensor) -> Tensor:
        """The float32 scales under which an extreme of each block lands on the last code."""
        if not self.has_row_scales:
            return quantize(values, self.dtype, block=self.block)[1]
        low, high = values.amin(1, keepdim=True).float(), values.amax(1, keepdim=True).float()
        return torch.maximum(low / self._ends.min, high / self._ends.max)

    def _scales(self, values: Tensor, wants_powers: bool) -> Tensor:
        scales = self._least_scales(values)
        if wants_powers and self.dtype.is_floating_point:
            scales = _powers_above(scales)
        elif wants_powers:  # they cost an integer up to a bit, so they must pay by being exact
            powers = _powers_above(scales)
            scales = powers.where((values / powers).frac().eq(0).all(1, keepdim=True), scales)
        if not self.is_scaled_like_values:
            return scales
        # Rounded up, so that nothing saturates. Some loaders divide by a scale, so none is 0.
        near = scales.where(scales > 0, 1).to(values.dtype)
        above = near.where(near >= scales, near.nextafter(near.new_tensor(math.inf)))
        overflowing = near.new_tensor(torch.finfo(values.dtype).max / -self._ends.min)
        return above.minimum(overflowing.nextafter(near.new_tensor(0)))

    def encode(self, values: Tensor, whole: Whole) -> Tensors:
        wants_powers = whole.had_power_scales or self.power_of_two_dtype is not None
        if not wants_powers and not self.is_scaled_like_values:
            return dict(zip(self.parts(), quantize(values, self.dtype, block=self.block)))
        scales = self._scales(values, wants_powers)
        block = [-1 if size == ALL else size for size in self.block]
        codes, _ = quantize(values, self.dtype, block=block, scale=scales)
        if stored := self.power_of_two_dtype:
            scales = scales.to(torch.float8_e8m0fnu if stored in E8M0 else stored)
        return {"codes": codes, "scales": scales}

    def misfit(self, rows: int, columns: int) -> str | None:
        return None

    def may_saturate(self, parts: Tensors, shape: Span, dtype: torch.dtype) -> bool:
        scales = as_numbers(parts["scales"]).float()
        are_powers_of_two = bool(scales.frexp().mantissa.le(0.5).all())
        return are_powers_of_two and self._decoded_amax(parts, shape, scales / 2) <= _ceiling(dtype)


@cache
def declaration(name: str) -> BlockFormat:
    return next(each for each in interface.project.declarations.formats if each.name == name)


def declared_block(format: str) -> Span:
    return 1, declaration(format).block


def _codes_and_scales(name: str) -> dict[str, Part]:
    """The parts of a block format whose scale has a type of its own, as it is declared."""
    format = declaration(name)
    assert format.scale
    in_byte = format.element.per_byte
    codes = NIBBLES if in_byte == 2 else (getattr(torch, format.element.dtype),)
    scales = E8M0 if format.has_power_scale else (getattr(torch, format.scale.dtype),)
    return {"codes": Part(codes, (1, in_byte)), "scales": Part(scales, declared_block(name))}


@dataclass(frozen=True)
class Mx(Encoding):
    bits: Literal[4, 8]

    def __str__(self) -> str:
        return f"mxfp{self.bits}"

    def parts(self) -> Mapping[str, Part]:
        return _codes_and_scales(str(self))

    def decode(self, parts: Tensors, out: Tensor) -> None:
        getattr(formats, str(self)).dequantize(parts["codes"], parts["scales"], out=out)

    def encode(self, values: Tensor, whole: Whole) -> Tensors:
        # To saturate a little pays in 4 bits, whose steps are wide, and does not in 8.
        rule = "even" if self.bits == 4 else "rceil"
        encoded = getattr(formats, str(self)).quantize(values, scale_rounding=rule)
        return dict(zip(self.parts(), encoded))

    def may_saturate(self, parts: Tensors, shape: Span, dtype: torch.dtype) -> bool:
        halved = parts["scales"].view(torch.uint8).clamp(min=1) - 1
        return self._decoded_amax(parts, shape, halved) <= _ceiling(dtype)


@dataclass(frozen=True)
class Nvfp4(Encoding):
    global_scale_divides: bool

    def __str__(self) -> str:
        return "nvfp4"

    @staticmethod
    def amax_to_fit_mxfp4(amax: float) -> float:
        """An amax under which the scales of MXFP4 can be kept.

        It makes the global scale a power of two, and the largest block's scale 256, which is the
        largest power of two that a scale can be.
        """
        exponent = math.ceil(math.log2(amax / (_LARGEST_E2M1 * 256))) if amax else -math.inf
        return _LARGEST_NVFP4 * 2.0**exponent

    def parts(self) -> Mapping[str, Part]:
        return _codes_and_scales(str(self)) | {"global_scale": Part(WIDE, (ALL, ALL))}

    def decode(self, parts: Tensors, out: Tensor) -> None:
        codes, scales, factor = parts["codes"], parts["scales"], parts["global_scale"]
        if self.global_scale_divides:
            formats.nvfp4.dequantize(codes, scales, inverse_global_scale=factor, out=out)
        else:
            formats.nvfp4.dequantize(codes, scales, factor, out=out)

    def encode(self, values: Tensor, whole: Whole) -> Tensors:
        # The floor keeps 1 / factor finite.
        factor = max(whole.amax / _LARGEST_NVFP4, 2.0**-126) if whole.amax else 1.0
        if whole.source == Mx(4) and math.log2(factor).is_integer() and values.shape[1] % 32 == 0:
            powers = formats.mxfp4.quantize(values, scale_rounding="rceil")[1].float() / factor
            given = powers.clamp(min=_LEAST_E4M3).repeat_interleave(2, 1).to(torch.float8_e4m3fn)
            codes, scales, used = formats.nvfp4.quantize(values, global_scale=factor, scales=given)
        else:
            codes, scales, used = formats.nvfp4.quantize(values, global_scale=factor, search=True)
        stored = 1 / used if self.global_scale_divides else used
        return {"codes": codes, "scales": scales, "global_scale": stored}


@dataclass(frozen=True)
class Packed(Encoding):
    """Integers, stored unsigned in int32 words. Rows are padded to whole words."""

    bits: Literal[4, 8]
    block: Span
    zero_points: Literal["none", "packed", "int8"]  # packed ones run down the rows

    def __str__(self) -> str:
        affine = "" if self.zero_points == "none" else "_affine"
        return f"int{self.bits}{affine}/{_describe(self.block)}"

    def parts(self) -> Mapping[str, Part]:
        in_word = 32 // self.bits
        parts = {
            "codes": Part((torch.int32,), (1, in_word)),
            "scales": Part(WIDE, self.block, is_like_values=True),
            "shape": Part((torch.int64, torch.int32), (ALL, ALL), width=2),
        }
        if self.zero_points == "packed":
            parts["zero_points"] = Part((torch.int32,), (in_word, self.block[1]))
        elif self.zero_points == "int8":
            parts["zero_points"] = Part((torch.int8,), self.block)
        return parts

    def _shifts(self) -> Tensor:
        return torch.arange(0, 32, self.bits, dtype=torch.int32)[:, None]

    def decode(self, parts: Tensors, out: Tensor) -> None:
        rows, columns = out.shape
        codes, scales = parts["codes"].view(torch.uint8), parts["scales"]
        zeros, offset = parts.get("zero_points"), 1 << (self.bits - 1)
        if zeros is not None and self.zero_points == "packed":
            fields = (zeros[:, None] >> self._shifts()) & (2 * offset - 1)
            zeros = (fields.flatten(0, 1)[:rows] - offset).to(torch.int8)
        length = min(self.block[1], columns)
        if self.bits == 8:
            signed = convert(codes[:, :columns], torch.int8, bias=-offset)
        elif self.block[0] == 1 and columns % 8 == 0 and length % 2 == 0 and columns % length == 0:
            if zeros is None:
                formats.int4.dequantize(codes, scales, out=out)
            else:
                formats.int4_affine.dequantize(codes, scales, zeros, out=out)
            return
        else:  # shapes that the block formats do not take
            signed = formats.int4.dequantize(codes, torch.ones(rows, 1).float())[:, :columns]
        _scale(signed, scales, zeros, self.block, out)

    def may_saturate(self, parts: Tensors, shape: Span, dtype: torch.dtype) -> bool:
        # Scales have the dtype of the original values, and rounding adds less than one scale.
        largest, steps = torch.finfo(parts["scales"].dtype).max, (1 << (self.bits - 1)) - 1
        if largest > torch.finfo(dtype).max:
            return False
        amax = self._decoded_amax(parts, shape, parts["scales"].float() / 2)
        return amax <= largest + largest / steps

    def encode(self, values: Tensor, whole: Whole) -> Tensors:
        format = formats.int4 if self.zero_points == "none" else formats.int4_affine
        return self.stored(whole, *format.quantize(values, block=self.block[1]))

    def stored(
        self, whole: Whole, codes: Tensor, scales: Tensor, zeros: Tensor | None = None
    ) -> Tensors:
        """The parts, for codes that are packed already and zero points that are not."""
        parts = {"codes": codes, "scales": scales, "shape": torch.tensor(whole.shape)}
        if zeros is not None:
            in_word, offset = 32 // self.bits, 1 << (self.bits - 1)
            fields = torch.nn.functional.pad(zeros.int() + offset, (0, 0, 0, -len(zeros) % in_word))
            words = torch.unflatten(fields, 0, (-1, in_word)) << self._shifts()
            parts["zero_points"] = words.sum(1, dtype=torch.int32)
        return parts

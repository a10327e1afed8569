"""Properties of a block format in any layout."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from hypothesis import strategies as st
from torch import Tensor

from ..codegen.model import BlockFormat
from . import format_oracle as oracle
from .layouts import Shape, views
from .oracle import assert_same, expected
from .places import Place, check_out, operand
from .values import WORDS, random_bits, weights

DTYPES = [torch.half, torch.bfloat16, torch.float32]
RULES = ["floor", "ceil", "even", "rceil"]
u8 = torch.uint8


def on_carriers(format: BlockFormat, place: Place) -> BlockFormat:
    """The format, with torch's name for each of its dtypes. The functions here need that."""

    def in_torch(dtype: str) -> str:
        carrier = getattr(getattr(place.library, "dtypes", None), dtype, dtype)
        return str(carrier).removeprefix("torch.")

    scale = format.scale and replace(format.scale, dtype=in_torch(format.scale.dtype))
    element = replace(format.element, dtype=in_torch(format.element.dtype))
    return replace(format, element=element, scale=scale)


def put(place: Place, tensor: Tensor) -> Tensor:
    return place.put(tensor.contiguous().view(-1)).view(tensor.shape)


def assert_same_parts(place: Place, got: Sequence[Tensor], want: Sequence[Tensor]) -> None:
    assert_same(place.get(got[0]).view(u8), want[0].view(u8))
    for ours, theirs in zip(got[1:], want[1:], strict=True):
        assert_same(place.get(ours), theirs)


def _options_for(draw: st.DrawFn, format: BlockFormat) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if format.has_integers:
        options["block"] = draw(st.sampled_from([2, 6, 16, 16, 32, 48, 64, 128, 128, 1040, 4112]))
    if format.has_power_scale:
        options["scale_rounding"] = draw(st.sampled_from([None, *RULES]))
    if format.can_search and options.get("block", format.block) <= 128:
        options["search"] = draw(st.booleans())
    if format.has_global_scale and draw(st.booleans()):
        options["global_scale"] = draw(st.sampled_from([0.0, 1e-42, 1e-3, 0.37, 1e30]))
    return options


def _shape_for(draw: st.DrawFn, length: int, max_elements: int) -> Shape:
    shape = [length * draw(st.sampled_from([1, 2, 3, 8, 17, 64, 130]))]
    shape[0] = min(shape[0], max(max_elements // length, 1) * length)
    for _ in range(draw(st.sampled_from([0, 1, 1, 1, 2, 3]))):
        sizes = [n for n in (1, 2, 5, 33, 300) if n == 1 or n * math.prod(shape) <= max_elements]
        shape.insert(0, draw(st.sampled_from(sizes)))
    return tuple(shape)


def _in_any_layout(place: Place, draw: st.DrawFn, tensor: Tensor) -> Tensor:
    view = draw(views(tuple(tensor.shape)))
    flat = torch.zeros(view.span, dtype=WORDS[tensor.itemsize])
    view.of(flat).copy_(tensor.view(flat.dtype))
    return view.of(place.put(flat.view(tensor.dtype)))


def check_encoding(place: Place, format: BlockFormat, draw: st.DrawFn, max_elements: int) -> None:
    """quantize and fake_quantize, from any layout."""
    codec, dtypes = getattr(place.library.formats, format.name), place.declared(DTYPES)
    options = _options_for(draw, format)
    view = draw(views(_shape_for(draw, options.get("block", format.block), max_elements)))
    dtype, seed = draw(st.sampled_from(dtypes)), draw(st.integers(0, 99))
    src, placed = operand(place, view, weights(view.span, dtype, seed, draw(st.booleans())))
    want = oracle.quantize(format, src, **options)
    got = place.call(codec.quantize, placed, **options)
    if got[0].dtype != getattr(torch, format.element.dtype):
        raise AssertionError(f"the codes are {got[0].dtype}")
    assert_same_parts(place, got, want)
    fake = place.call(codec.fake_quantize, placed, **options)
    assert_same(place.get(fake), oracle.dequantize(format, *want, dtype=dtype))


def check_given_scales(
    place: Place, format: BlockFormat, draw: st.DrawFn, max_elements: int
) -> None:
    """Scales that were made for other values, from any layout. Some are 0, NaN or negative."""
    codec, dtypes = getattr(place.library.formats, format.name), place.declared(DTYPES)
    length = _options_for(draw, format).get("block", format.block)
    shape, seed = _shape_for(draw, length, max_elements), draw(st.integers(0, 99))
    count, is_hard = math.prod(shape), draw(st.booleans())
    src = weights(count, draw(st.sampled_from(dtypes)), seed, is_hard).view(shape)
    other = weights(count, draw(st.sampled_from(dtypes)), seed + draw(st.integers(0, 1)), is_hard)
    options: dict[str, Any] = {"global_scale": 0.01} if format.has_global_scale else {}
    _, scales, *extra = oracle.quantize(format, other.view(shape), length, **options)
    if not format.has_power_scale:
        factors = torch.tensor([1.0] * 8 + [0, -1, math.nan])
        picks = torch.randint(
            len(factors), scales.shape, generator=torch.Generator().manual_seed(seed)
        )
        scales = expected(expected(scales, torch.float32) * factors[picks], scales.dtype)
    given: dict[str, Any] = {"scales": scales}
    if format.has_zero_points:
        given["zero_points"] = extra[0]

    placed = {name: _in_any_layout(place, draw, part) for name, part in given.items()}
    got = place.call(codec.quantize, _in_any_layout(place, draw, src), **placed, **options)
    assert_same_parts(place, got, oracle.quantize(format, src, length, **given, **options))


def check_decoding(place: Place, format: BlockFormat, draw: st.DrawFn, max_elements: int) -> None:
    """Of any bits, from any layout to any other."""
    codec, dtypes = getattr(place.library.formats, format.name), place.declared(DTYPES)
    length = _options_for(draw, format).get("block", format.block)
    shape, seed = _shape_for(draw, length, max_elements), draw(st.integers(0, 99))

    def noise(size: int, dtype: torch.dtype) -> Tensor:
        sizes = (*shape[:-1], size)
        return random_bits(math.prod(sizes), dtype, seed + size).view(sizes)

    width = shape[-1] // format.element.per_byte
    stored = [getattr(torch, format.element.dtype), u8, torch.int8]
    if width % 4 == 0:
        stored.append(torch.int32)
    code = draw(st.sampled_from(place.declared(stored)))
    scale = getattr(torch, format.scale.dtype) if format.scale else draw(st.sampled_from(dtypes))
    parts = [noise(width // code.itemsize, code), noise(shape[-1] // length, scale)]
    if format.has_zero_points:
        parts.append(noise(shape[-1] // length, torch.int8))
    placed = [_in_any_layout(place, draw, part) for part in parts]
    options: dict[str, Any] = {}
    if format.has_global_scale:
        number = torch.tensor(draw(st.sampled_from([0.37, 1e-36, 1e36])))
        if draw(st.booleans()):
            parts, placed = [*parts, number], [*placed, put(place, number[None])]
        else:
            options["inverse_global_scale"] = number

    dtype = draw(st.sampled_from(dtypes))
    got = check_out(place, draw(views(shape)), dtype, codec.dequantize, *placed, **options)
    assert_same(place.get(got), oracle.dequantize(format, *parts, dtype=dtype, **options))


LAYOUT_CHECKS = [check_encoding, check_given_scales, check_decoding]

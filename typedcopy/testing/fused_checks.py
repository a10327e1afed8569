"""Properties of the fused casts, with their definitions in eager torch."""

import math

import torch
from hypothesis import strategies as st
from torch import Tensor

from . import carried
from .layouts import Shape, broadcast_views, shapes, views
from .oracle import assert_same, expected
from .places import Place, check_out, operand
from .values import DTYPES, WORDS, is_integer, is_signed, numbers, ordinary

REAL = [dtype for dtype in DTYPES if not dtype.is_complex]
NARROW = [dtype for dtype in REAL if dtype.is_floating_point and dtype.itemsize <= 2]
QUANTIZED = [torch.int8, *(dtype for dtype in NARROW if dtype.itemsize == 1 and dtype.is_signed)]

Block = tuple[int, ...] | None
Term = Tensor | float | None


def limits(dtype: torch.dtype) -> tuple[float, float]:
    if format := carried.format_of(dtype):
        return carried.limits(format)
    if is_integer(dtype):
        return torch.iinfo(dtype).min, torch.iinfo(dtype).max
    return -torch.finfo(dtype).max if dtype.is_signed else 0, torch.finfo(dtype).max


def eager_convert(src: Tensor, dtype: torch.dtype, scale: Term, bias: Term) -> Tensor:
    if scale is None and bias is None:
        return expected(src, dtype)
    is_wide = src.itemsize == 8 or dtype.itemsize == (16 if dtype.is_complex else 8)
    value = expected(src, torch.float64 if is_wide else torch.float32)
    value = value if scale is None else value * scale
    value = value if bias is None else value + bias
    return _saturated(value, dtype) if is_integer(dtype) else expected(value, dtype)


def _saturated(value: Tensor, dtype: torch.dtype) -> Tensor:
    """Truncated to an integer dtype, or the nearer end of its range. NaN becomes 0."""
    (low, high), value = limits(dtype), value.double().nan_to_num(0)
    if carried.format_of(dtype):
        return expected(value.clamp(low, high), dtype)
    is_high = value >= float(high)
    within = expected(value.clamp(min=low).masked_fill(is_high, 0), dtype)
    words = WORDS[dtype.itemsize]
    top = torch.tensor(high, dtype=dtype).view(words)
    return top.where(is_high, within.view(words)).view(dtype)


def _term(place: Place, draw: st.DrawFn, shape: Shape, seed: int) -> tuple[Term, Term]:
    """A scale or a bias, on the CPU and in the place."""
    dtypes = place.declared([*[torch.float32] * 3, torch.float64, torch.half])
    kinds: list[float | torch.dtype | None] = [None, 1 / 3, -7, *dtypes]
    kind = draw(st.sampled_from(kinds))
    if not isinstance(kind, torch.dtype):
        return kind, kind
    view = draw(broadcast_views(shape) | broadcast_views(()))
    return operand(place, view, numbers(view.span, kind, seed))


def check_convert(place: Place, draw: st.DrawFn, max_elements: int) -> None:
    common = place.declared([torch.float32, torch.bfloat16, torch.uint8])
    real = [*place.declared(REAL), *place.carried]
    src_dtype = draw(st.sampled_from(real) | st.sampled_from(common))
    dtype = draw(
        st.sampled_from([*real, *place.declared([torch.complex64])]) | st.sampled_from(common)
    )
    shape = draw(shapes(max_elements))
    view = draw(views(shape))
    src, placed = operand(place, view, ordinary(view.span, src_dtype))
    (scale, placed_scale), (bias, placed_bias) = (_term(place, draw, shape, i) for i in (1, 2))

    convert, terms = place.library.convert, {"scale": placed_scale, "bias": placed_bias}
    if draw(st.booleans()):
        got = check_out(place, draw(views(shape)), dtype, convert, placed, dtype, **terms)
    else:
        got = place.call(convert, placed, dtype, **terms)
    assert_same(place.get(got), eager_convert(src, dtype, scale, bias))


def spread(scale: Tensor, shape: Shape, block: Block) -> Tensor:
    """Each block's scale, repeated for each of its elements."""
    for dim, length in enumerate(block or ()):
        scale = scale.repeat_interleave(shape[dim] if length == -1 else length, dim)
        scale = scale.narrow(dim, 0, shape[dim])
    return scale


def eager_quantize(src: Tensor, dtype: torch.dtype, block: Block) -> tuple[Tensor, Tensor]:
    x = expected(src, torch.float64 if src.itemsize == 8 else torch.float32)
    peak = x.abs() if block is not None else x.abs().max()
    for dim, length in enumerate(block or ()):
        parts = torch.split(peak, x.shape[dim] if length == -1 else length, dim)
        peak = torch.cat([part.amax(dim, keepdim=True) for part in parts], dim)
    low, high = limits(dtype)
    scale = (peak / high).float()
    is_too_large = (scale * high).isinf() & scale.isfinite()
    scale = scale.nextafter(torch.zeros(())).where(is_too_large, scale)
    q = (x / spread(scale.where(scale != 0, math.inf), x.shape, block)).clamp(low, high)
    return expected(q.round() if is_integer(dtype) else q, dtype), scale


def codes_of(place: Place) -> list[torch.dtype]:
    """The declared dtypes that `quantize` takes."""
    own = [dtype for dtype in place.carried if is_signed(dtype) and limits(dtype)[1] > 0]
    return [*place.declared(QUANTIZED), *own]


def check_quantize(place: Place, draw: st.DrawFn, max_elements: int) -> None:
    library = place.library
    floats = [torch.float32, torch.bfloat16, torch.float16]
    src_dtype = draw(
        st.sampled_from(place.declared([*floats, *floats, torch.float64, torch.int16]))
    )
    dtype, shape = draw(st.sampled_from(codes_of(place))), draw(shapes(max_elements))
    lengths = st.sampled_from([-1, -1, 1, 1, 2, 3, 32, 128, 10_000])
    block = draw(st.sampled_from([tuple(draw(lengths) for _ in shape)] * 4 + [None]))
    view = draw(views(shape))
    values = numbers(view.span, torch.float32) * 50
    values[: view.span // 5] = 0
    src, placed = operand(place, view, values.to(src_dtype))

    placed_q, placed_scale = place.call(library.quantize, placed, dtype, block=block)
    q, scale = eager_quantize(src, dtype, block)
    assert_same(place.get(placed_scale), scale)
    assert_same(place.get(placed_q), q)

    result = draw(st.sampled_from(place.declared([*floats, torch.float64])))
    arguments = placed_q, placed_scale, result
    got = check_out(place, draw(views(shape)), result, library.dequantize, *arguments, block=block)
    assert_same(
        place.get(got), (expected(q, torch.float32) * spread(scale, shape, block)).to(result)
    )

"""Properties of the fused casts, for any place that tensors can be. tests/devices runs them too."""

import math
import re
from bisect import bisect_left
from fractions import Fraction
from functools import cache

import pytest
import torch

import typedcopy
from typedcopy.testing.fused_checks import NARROW, REAL, eager_quantize, limits, spread
from typedcopy.testing.oracle import assert_same, expected
from typedcopy.testing.places import natively
from typedcopy.testing.values import hard_values, is_integer, numbers

INTEGERS = [dtype for dtype in REAL if is_integer(dtype)]
E8M0 = torch.float8_e8m0fnu


@cache
def rounds_once(dtype):
    """Whether the installed torch takes a double into a narrow float without a stop at float32."""
    x = hard_values(torch.float64)
    x = x[x.abs() < 100]
    return not torch.equal(x.to(dtype).float(), x.float().to(dtype).float())


def check_double_result(place, dtype):
    """In one rounding or by way of float32, as the installed torch does it on the CPU."""
    library, x = place.library, hard_values(torch.float64)
    placed, ones = place.put(x), place.put(torch.ones(len(x), dtype=torch.int8))
    with natively(4, library):
        results = [
            library.convert(placed, dtype),
            library.convert(placed, dtype, scale=1),
            library.kernels.mul(placed, dtype=dtype),
            library.dequantize(ones, placed, dtype, block=(1,)),
        ]
    for got in results:
        assert_same(place.get(got), x.to(dtype))


@cache
def grid(dtype):
    """The magnitudes of a narrow float by code, and then the first that it has no room for."""
    codes = torch.arange(2 ** (8 * dtype.itemsize - dtype.is_signed))
    values = codes.to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype).double()
    values = values[values.isfinite()].tolist()
    return [*values, 2 * values[-1] - (0 if dtype == E8M0 else values[-2])]


def nearest(value, dtype):
    """In exact arithmetic, and without regard to the range."""
    if not math.isfinite(value):
        return value
    if is_integer(dtype):
        return round(Fraction(value))
    values = grid(dtype)
    above = bisect_left(values, abs(value))
    if above == len(values):
        return math.copysign(values[-1], value)
    if above > 0:
        excess = 2 * abs(Fraction(value)) - Fraction(values[above]) - Fraction(values[above - 1])
        above -= excess < 0 or (excess == 0 and above % 2 == 1 and dtype != E8M0)
    return math.copysign(values[above], value)


@cache
def edge_values(src_dtype, dtype):
    """Hard values, thinned out, and all of those near the ends of dtype's range."""
    values = hard_values(src_dtype).view(torch.uint8).view(-1, src_dtype.itemsize)
    picked = values[:: max(1, len(values) // 700) | 1].flatten().view(src_dtype)
    ends = [float(end) for end in limits(dtype)]
    if dtype in NARROW:
        ends += [(grid(dtype)[-1] + grid(dtype)[-2]) / 2, grid(dtype)[0] * 1.25]
    near = torch.tensor(ends, dtype=torch.float64)[:, None] + torch.arange(-1.5, 2, 0.5)
    near = (
        near[..., None]
        * (
            1 + torch.tensor([-1, 0, 1]) * 2.0 ** -torch.tensor([[23], [24], [25], [52]]).double()
        ).flatten()
    )
    special = torch.tensor([math.inf, -math.inf, math.nan, -0.0])
    more = expected(torch.cat([near.flatten(), special]), src_dtype)
    return torch.cat([picked.view(torch.uint8), more.view(torch.uint8)]).view(src_dtype)


def as_python(tensor):
    return (tensor.double() if tensor.is_floating_point() else tensor).tolist()


def rounded_values(src, dtype, rounding):
    """What each value rounds to, given all the range that it needs."""
    is_direct = src.dtype == torch.float64 and dtype in NARROW and rounds_once(dtype)
    if dtype in NARROW and rounding == "torch" and not is_direct:
        src = src.float()
    if is_integer(dtype) and rounding == "torch":
        return [math.trunc(x) if math.isfinite(x) else x for x in as_python(src)]
    if dtype in (torch.float32, torch.float64):
        return src.to(dtype).tolist()
    return [nearest(x, dtype) for x in as_python(src)]


def check_nearest(place, src_dtype, dtype):
    src = edge_values(src_dtype, dtype)
    with natively(1, place.library):
        got = place.get(place.library.convert(place.put(src), dtype, rounding="nearest"))
    exact = rounded_values(src, dtype, "nearest")
    if is_integer(dtype):
        low, high = limits(dtype)
        fitting = [(x, y) for x, y in zip(got.tolist(), exact) if low <= y <= high]
        assert len(fitting) > 20 and all(x == y for x, y in fitting)
    else:
        assert_same(got, expected(torch.tensor(exact, dtype=torch.float64), dtype))


def check_overflow(place, src_dtype, dtype, rounding):
    src, (low, high) = edge_values(src_dtype, dtype), limits(dtype)
    given, exact = as_python(src), rounded_values(src, dtype, rounding)

    def convert(tensor, overflow):
        placed = place.put(tensor)
        with natively(1, place.library):
            result = place.library.convert(placed, dtype, overflow=overflow, rounding=rounding)
        return place.get(result)

    got = convert(src, "saturate")
    if is_integer(dtype):
        assert got.tolist() == [0 if x != x else min(max(x, low), high) for x in exact]
    else:
        want = torch.tensor(exact, dtype=torch.float64).clamp(low, high)
        if dtype == E8M0 and rounding == "torch":  # which may round up from the lowest power of two
            want = torch.where(want < 2.0**-125, src.double().clamp(low, high), want)
        assert_same(got, expected(want, dtype))

    holds_infinity = dtype.is_floating_point and (dtype.itemsize > 1 or dtype == torch.float8_e5m2)
    fits = [
        (low <= (y if dtype.is_signed or is_integer(dtype) else x) and y <= high)
        or (x != x and not is_integer(dtype))
        or (math.isinf(x) and holds_infinity)
        for x, y in zip(given, exact)
    ]
    raw = src.view(torch.uint8).view(len(src), -1)
    good, bad = raw[torch.tensor(fits)], raw[~torch.tensor(fits)].unique(dim=0)
    assert_same(
        convert(good.flatten().view(src_dtype), "raise"),
        convert(good.flatten().view(src_dtype), "torch"),
    )
    closest = sorted(bad, key=lambda row: abs(as_python(row.view(src_dtype))[0]))
    for row in closest[:6] + closest[-3:]:
        with pytest.raises(OverflowError, match=re.escape("index (5,)")):
            convert(torch.cat([good[:5].flatten(), row, row]).view(src_dtype), "raise")


def stochastic(library, src, dtype, seed=0, **options):
    generator = torch.Generator().manual_seed(seed)
    return library.convert(src, dtype, rounding="stochastic", generator=generator, **options)


def check_given_scales(place, dtype):
    """Rows that are zero, tiny and beyond their scale; and a number for the whole."""
    library, (low, high) = place.library, limits(dtype)
    sizes = torch.tensor([0, 1, 1e-44, 1e-38, 1, 1e30])[:, None]
    x = (numbers(6 * 70, torch.float32).view(6, 70) * sizes * 40).flatten()
    for held in torch.float32, torch.bfloat16, torch.float64:
        scale = torch.tensor([0, 0, 1e-45, 1e-39, 0.3, 1]).to(held)
        for given, block, used in (
            (place.put(scale), (-1,), scale[:, None]),
            (0.3, None, torch.tensor(0.3)),
        ):
            with natively(1, library):
                q, back = library.quantize(
                    place.put(x).view(6, 70), dtype, block=block, scale=given
                )
            used = used.float()
            want = (x.view(6, 70) / used).clamp(low, high).where(used != 0, x.view(6, 70) * 0)
            is_wiped = (used == 0) & (sizes != 0)
            assert_same(place.get(back), used.where(~is_wiped, math.nan) if block else used)
            assert_same(place.get(q), (want.round() if dtype == torch.int8 else want).to(dtype))


def check_nan_under_given_scales(place, dtype):
    library = place.library
    for shape, block in ((4, 64), (1, 32)), ((4, 70), (-1,)), ((4, 70), None):
        x = torch.ones(shape)
        x[2, 5] = math.nan
        found = library.quantize(place.put(x.view(-1)).view(shape), dtype, block=block)[1]
        ones = place.put(torch.ones(found.numel())).view(found.shape)
        given = library.quantize(place.put(x.view(-1)).view(shape), dtype, block=block, scale=ones)
        assert place.get(given[1]).isnan().sum() == 1 and (place.get(ones) == 1).all()
        assert torch.equal(place.get(given[1]).isnan(), place.get(found).isnan())


def check_learned_scales(place, dtype):
    """Elements are well within the range, or well beyond it."""
    (low, high), shape, block = limits(dtype), (9, 70), (4, 32)
    scale = numbers(9, torch.float32, 1).abs().view(3, 3)
    ratios = numbers(9 * 70, torch.float32).view(shape).clamp(-2, 2) * (high / 4)
    ratios[:, ::7] *= 50
    x, grad = ratios * spread(scale, shape, block), numbers(9 * 70, torch.float32, 2).view(shape)
    placed = [place.put(t.view(-1)).view(t.shape).requires_grad_() for t in (x, scale)]
    got = place.library.fake_quantize(placed[0], dtype, block=block, scale=placed[1])
    got.backward(place.put(grad.view(-1)).view(shape))

    ratios = x / spread(scale, shape, block)
    within = ratios.clamp(low, high)
    q = (within.round() if dtype == torch.int8 else within).to(dtype).float()
    assert_same(place.get(got), q * spread(scale, shape, block))
    assert_same(place.get(placed[0].grad), grad.where(within == ratios, 0))
    terms = (grad * (q - ratios).where(within == ratios, q)).double()
    want = [[part.sum() for part in rows.split(32, 1)] for rows in terms.split(4)]
    tolerance = 1e-5 * high
    torch.testing.assert_close(
        place.get(placed[1].grad), torch.tensor(want).float(), rtol=1e-5, atol=tolerance
    )


def check_stochastic_quantize(place, dtype, shape):
    """Each element's noise goes by its row-major position, whatever the blocks and the layout."""
    x = numbers(math.prod(shape), torch.float32)
    turned = x.view(shape).t().flatten()

    def quantize(library, src, **options):
        generator = torch.Generator().manual_seed(1)
        return library.quantize(src, dtype, rounding="stochastic", generator=generator, **options)

    for block in None, (1, -1), (16, 48):
        nearest, scale = eager_quantize(x.view(shape), dtype, block)
        ratios = x.view(shape) / spread(scale, shape, block)
        if dtype == torch.int8:
            want = quantize(typedcopy, ratios, scale=1)[0]
        else:
            want = stochastic(typedcopy, ratios, dtype, 1, overflow="saturate")
        assert not torch.equal(want.float(), nearest.float())
        for src in place.put(x).view(shape), place.put(turned).view(shape[::-1]).t():
            with natively(1, place.library):
                got = quantize(place.library, src, block=block)
            assert_same(place.get(got[0]), want)
            assert_same(place.get(got[1]), scale)

"""Checks of the scales and the rounding of block formats, for any place that tensors can be."""

from pathlib import Path

import torch

from typedcopy.codegen.read.load import load
from typedcopy.testing import format_oracle as oracle
from typedcopy.testing.format_checks import assert_same_parts, put
from typedcopy.testing.oracle import assert_same
from typedcopy.testing.values import WORDS, weights

OWN_FORMATS = Path(__file__).parent.parent / "fixtures/formats.yaml"
NF4 = Path(__file__).parent.parent.parent / "examples/nf4.yaml"
SHIPPED = {format.name: format for format in load().formats}
OWN = {format.name: format for format in load(OWN_FORMATS).formats}
# A decoded extreme of these can be nearer to the next lower scale, and lands on a code of that.
SETTLE_LATER = ["bytes", "listed"]
u8 = torch.uint8


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def check_ties(place, format):
    """Values at and beside each point between two codes, once they are divided by the scale."""
    ladder = oracle.ladder_of(format)
    middles = (ladder[1:] + ladder[:-1]) / 2
    peaks = (torch.rand(4000, 1, generator=seeded(1)) + 1) * ladder[-1]
    x = peaks.repeat(1, format.block)
    options = {"global_scale": 0.0123} if format.has_global_scale else {}
    factors = oracle.quantize(format, x, **options)[1].float() * options.get("global_scale", 1)
    picks = torch.randint(len(middles), x[:, 1:].shape, generator=seeded(2))
    nudges = torch.randint(-2, 3, picks.shape, generator=seeded(3), dtype=torch.int32)
    near = ((middles[picks] * factors).view(torch.int32) + nudges).view(torch.float32)
    x[:, 1:] = near.nan_to_num(0).clamp(-peaks, peaks)
    got = getattr(place.library.formats, format.name).quantize(put(place, x), **options)
    assert_same_parts(place, got, oracle.quantize(format, x, **options))


def check_stochastic(place, format):
    """Each code is a neighbour, the mean is the value, and the layout changes nothing."""
    codec, rows = getattr(place.library.formats, format.name), 2000
    row = weights(4 * format.block, torch.float32).view(4, -1)
    # Extremes that the nearest scale would saturate: just under a power of two, on either side.
    row[0] *= 7.9 / row[0].abs().max()
    row[1] = -row[0]
    row = row.flatten().bfloat16()

    def encode(x, seed=0):
        return codec.quantize(x, rounding="stochastic", generator=seeded(seed))

    x = row.repeat(rows, 1)
    parts = [place.get(part) for part in encode(put(place, x))]
    assert_same_parts(place, encode(put(place, x.t()).t()), parts)
    assert not torch.equal(place.get(encode(put(place, x), 1)[0]).view(u8), parts[0].view(u8))
    restored = oracle.dequantize(format, *parts)
    fake = codec.fake_quantize(put(place, x), rounding="stochastic", generator=seeded(0))
    assert_same(place.get(fake), restored.bfloat16())

    # The values that each element could decode to, and the two of them around it.
    ladder, wanted = oracle.ladder_of(format), row.float()
    factors = parts[1][0].float() * (parts[2] if format.has_global_scale else 1)
    zero_points = parts[2][0] if format.has_zero_points else torch.zeros_like(factors)
    grid = ((ladder - zero_points[:, None]) * factors[:, None]).repeat_interleave(format.block, 0)
    slack = wanted.abs() * 2.0**-22
    assert (grid[:, 0] <= wanted + slack).all() and (wanted - slack <= grid[:, -1]).all()
    rung = torch.searchsorted(grid, wanted[:, None]).clamp(1, len(ladder) - 1)
    low, high = grid.gather(1, rung - 1)[:, 0], grid.gather(1, rung)[:, 0]
    assert ((restored == low) | (restored == high)).all()
    five_deviations = (high - low) * 2.5 / rows**0.5
    assert ((restored.double().mean(0) - wanted).abs() <= five_deviations).all()
    return parts


def check_least_unsaturated_scale(place, format, dtype):
    """Under the next lower scale, some element of each block would be out of range."""
    x = weights(300 * format.block, dtype).view(300, -1)
    parts = getattr(place.library.formats, format.name).quantize(
        put(place, x), rounding="stochastic"
    )
    _, scales, *extra = (place.get(part) for part in parts)
    g, ladder = extra[0] if format.has_global_scale else 1, oracle.ladder_of(format)

    def fits(scales, zero_point):
        quotients = x.float() / (scales.float() * g)
        is_within = (ladder[0] - zero_point <= quotients) & (quotients <= ladder[-1] - zero_point)
        return is_within.all(1)

    is_greatest = scales.float()[:, 0] == torch.finfo(scales.dtype).max
    assert (fits(scales, extra[0] if format.has_zero_points else 0) | is_greatest).all()
    codes = scales.view(WORDS[scales.itemsize])
    steps = 4 if scales.itemsize == 4 else 1  # enough to outweigh the rounding of a quotient
    lower, is_least = (codes - steps).view(scales.dtype), codes[:, 0] == 1
    for zero_point in ladder if format.has_zero_points else [0]:
        assert (~fits(lower, zero_point) | is_least).all()


def check_no_drift(place, format, dtype):
    """Decoded values stay where they are, but for the rounding of their dtype."""
    codec, count = getattr(place.library.formats, format.name), 64 * format.block
    normal = torch.randn(count, generator=seeded(0))
    ones, signs = torch.ones(count), normal.sign()
    balanced = signs * torch.linspace(1, 2, 64).repeat_interleave(format.block)
    others = normal, normal.abs(), -normal.abs(), weights(count, torch.float32)
    for x in ones, -ones, balanced, *others:
        last = once = codec.fake_quantize(put(place, x.to(dtype)))
        if format.name in SETTLE_LATER:
            last = once = codec.fake_quantize(once)
        for _ in range(50):
            last = codec.fake_quantize(last)
        once, last = (place.get(y).float().view(-1, format.block) for y in (once, last))
        tolerance = 2 * torch.finfo(dtype).eps * once.abs().amax(1, keepdim=True)
        assert ((last - once).abs() <= tolerance).all()


def check_finite(place, format, dtype):
    """Blocks whose extremes are at or near the ends of the dtype's range."""
    largest = torch.finfo(dtype).max
    x = torch.rand(400, format.block, generator=seeded(0), dtype=torch.float64) * 2 - 1
    x[:, 0], x[:200, 1] = 1, -1
    x[::2] *= -1
    x[1::4] = x[1::4].abs()
    x[2::8] = -x[2::8].abs()
    x *= torch.linspace(1, 0.8, 50, dtype=torch.float64).repeat_interleave(4).repeat(2)[:, None]
    x = (x * largest).to(dtype)
    codec = getattr(place.library.formats, format.name)
    for rounding in "nearest", "stochastic":
        got = place.get(codec.fake_quantize(put(place, x), rounding=rounding))
        assert got.isfinite().all()
        assert (got[:, 0].sign() == x[:, 0].sign()).all()
    assert_same_parts(place, codec.quantize(put(place, x)), oracle.quantize(format, x))


SCALE_CHECKS = [check_least_unsaturated_scale, check_no_drift, check_finite]

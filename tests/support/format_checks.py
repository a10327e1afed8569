"""Checks of block formats that serve any place: see kernel_checks.Host."""

import math
from pathlib import Path

import format_oracle as oracle
import torch
from hypothesis import strategies as st
from kernel_checks import check_out, operand
from layouts import views
from oracle import WORDS, assert_same, natively, random_bits

from typedcopy.codegen.read.load import load

OWN_FORMATS = Path(__file__).parent.parent / "fixtures/formats.yaml"
NF4 = Path(__file__).parent.parent.parent / "examples/nf4.yaml"
SHIPPED = {format.name: format for format in load().formats}
OWN = {format.name: format for format in load(OWN_FORMATS).formats}
# A decoded extreme of these can be nearer to the next lower scale, and lands on a code of that.
SETTLE_LATER = ["bytes", "listed"]
DTYPES = [torch.half, torch.bfloat16, torch.float32]
RULES = ["floor", "ceil", "even", "rceil"]
u8 = torch.uint8


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def weights(count, dtype, seed=0, is_hard=False):
    """Of sizes that drift. Hard ones span the whole range, and have zeros, infinity and NaN."""
    generator, info = seeded(seed), torch.finfo(dtype)
    low, high = (math.log2(info.tiny * info.eps), math.log2(info.max)) if is_hard else (-6, 4)
    exponents = torch.empty(count // 96 + 1, 1).uniform_(low - 3, high, generator=generator)
    x = torch.randn(len(exponents), 96, generator=generator) * exponents.exp2()
    x = x.clamp(-info.max, info.max).view(-1)[:count]
    if is_hard:
        x[count // 3 : count // 3 + 300] *= 0
        for value in math.nan, -math.nan, math.inf, -math.inf, info.max, 0.0:
            x[torch.randint(count, (count // 3000 + seed % 2,), generator=generator)] = value
    return x.to(dtype)


def put(place, tensor):
    return place.put(tensor.contiguous().view(-1)).view(tensor.shape)


def assert_same_parts(place, got, want):
    assert len(got) == len(want)
    assert_same(place.get(got[0]).view(u8), want[0].view(u8))
    for ours, theirs in zip(got[1:], want[1:]):
        assert_same(place.get(ours), theirs)


def options_for(draw, format):
    options = {}
    if format.has_integers:
        options["block"] = draw(st.sampled_from([2, 6, 16, 16, 32, 48, 64, 128, 128, 1040, 4112]))
    if format.has_power_scale:
        options["scale_rounding"] = draw(st.sampled_from([None, *RULES]))
    if format.has_global_scale and draw(st.booleans()):
        options["global_scale"] = draw(st.sampled_from([0.0, 1e-42, 1e-3, 0.37, 1e30]))
    return options


def shape_for(draw, length, max_elements):
    shape = [length * draw(st.sampled_from([1, 2, 3, 8, 17, 64, 130]))]
    shape[0] = min(shape[0], max(max_elements // length, 1) * length)
    for _ in range(draw(st.sampled_from([0, 1, 1, 1, 2, 3]))):
        sizes = [n for n in (1, 2, 5, 33, 300) if n == 1 or n * math.prod(shape) <= max_elements]
        shape.insert(0, draw(st.sampled_from(sizes)))
    return tuple(shape)


def in_any_layout(place, draw, tensor):
    view = draw(views(tuple(tensor.shape)))
    flat = torch.zeros(view.span, dtype=WORDS[tensor.itemsize])
    view.of(flat).copy_(tensor.view(flat.dtype))
    return view.of(place.put(flat.view(tensor.dtype)))


def check_encoding(place, formats, format, data, max_elements):
    """quantize and fake_quantize, from any layout."""
    draw, codec = data.draw, getattr(formats, format.name)
    options = options_for(draw, format)
    view = draw(views(shape_for(draw, options.get("block", format.block), max_elements)))
    dtype, seed = draw(st.sampled_from(DTYPES)), draw(st.integers(0, 99))
    src, placed = operand(place, view, weights(view.span, dtype, seed, draw(st.booleans())))
    want = oracle.quantize(format, src, **options)
    with natively(2, place.library):
        got, fake = codec.quantize(placed, **options), codec.fake_quantize(placed, **options)
    assert got[0].dtype == getattr(torch, format.element.dtype)
    assert_same_parts(place, got, want)
    assert_same(place.get(fake), oracle.dequantize(format, *want, dtype=dtype))


def check_given_scales(place, formats, format, data, max_elements):
    """Scales that were made for other values, from any layout. Some are 0, NaN or negative."""
    draw, codec = data.draw, getattr(formats, format.name)
    length = options_for(draw, format).get("block", format.block)
    shape, seed = shape_for(draw, length, max_elements), draw(st.integers(0, 99))
    count, is_hard = math.prod(shape), draw(st.booleans())
    src = weights(count, draw(st.sampled_from(DTYPES)), seed, is_hard).view(shape)
    other = weights(count, draw(st.sampled_from(DTYPES)), seed + draw(st.integers(0, 1)), is_hard)
    options = {"global_scale": 0.01} if format.has_global_scale else {}
    _, scales, *extra = oracle.quantize(format, other.view(shape), length, **options)
    if not format.has_power_scale:
        factors = torch.tensor([1.0] * 8 + [0, -1, math.nan])
        picks = torch.randint(len(factors), scales.shape, generator=seeded(seed))
        scales = (scales.float() * factors[picks]).to(scales.dtype)
    given = {"scales": scales} | ({"zero_points": extra[0]} if format.has_zero_points else {})

    placed = {name: in_any_layout(place, draw, part) for name, part in given.items()}
    with natively(1, place.library):
        got = codec.quantize(in_any_layout(place, draw, src), **placed, **options)
    assert_same_parts(place, got, oracle.quantize(format, src, length, **given, **options))


def check_decoding(place, formats, format, data, max_elements):
    """Of any bits, from any layout to any other."""
    draw, codec = data.draw, getattr(formats, format.name)
    length = options_for(draw, format).get("block", format.block)
    shape, seed = shape_for(draw, length, max_elements), draw(st.integers(0, 99))

    def noise(size, dtype):
        sizes = (*shape[:-1], size)
        return random_bits(math.prod(sizes), dtype, seed + size).view(sizes)

    width = shape[-1] * format.element.format.bits // 8
    stored = [
        getattr(torch, format.element.dtype),
        u8,
        torch.int8,
        *[torch.int32] * (width % 4 == 0),
    ]
    code = draw(st.sampled_from(stored))
    scale = getattr(torch, format.scale.dtype) if format.scale else draw(st.sampled_from(DTYPES))
    parts = [noise(width // code.itemsize, code), noise(shape[-1] // length, scale)]
    parts += [noise(shape[-1] // length, torch.int8)] * format.has_zero_points
    placed = [in_any_layout(place, draw, part) for part in parts]
    options = {}
    if format.has_global_scale:
        number = torch.tensor(draw(st.sampled_from([0.37, 1e-36, 1e36])))
        if draw(st.booleans()):
            parts, placed = [*parts, number], [*placed, put(place, number[None])]
        else:
            options["inverse_global_scale"] = number

    dtype = draw(st.sampled_from(DTYPES))
    got = check_out(
        place, draw(views(shape)), dtype, lambda out: codec.dequantize(*placed, out=out, **options)
    )
    assert_same(place.get(got), oracle.dequantize(format, *parts, dtype=dtype, **options))


LAYOUT_CHECKS = [check_encoding, check_given_scales, check_decoding]


def check_ties(place, formats, format):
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
    got = getattr(formats, format.name).quantize(put(place, x), **options)
    assert_same_parts(place, got, oracle.quantize(format, x, **options))


def check_stochastic(place, formats, format):
    """Each code is a neighbour, the mean is the value, and the layout changes nothing."""
    codec, rows = getattr(formats, format.name), 2000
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


def check_least_unsaturated_scale(place, formats, format, dtype):
    """Under the next lower scale, some element of each block would be out of range."""
    x = weights(300 * format.block, dtype).view(300, -1)
    parts = getattr(formats, format.name).quantize(put(place, x), rounding="stochastic")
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


def check_no_drift(place, formats, format, dtype):
    """Decoded values stay where they are, but for the rounding of their dtype."""
    codec, count = getattr(formats, format.name), 64 * format.block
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


def check_finite(place, formats, format, dtype):
    """Blocks whose extremes are at or near the ends of the dtype's range."""
    largest = torch.finfo(dtype).max
    x = torch.rand(400, format.block, generator=seeded(0), dtype=torch.float64) * 2 - 1
    x[:, 0], x[:200, 1] = 1, -1
    x[::2] *= -1
    x[1::4] = x[1::4].abs()
    x[2::8] = -x[2::8].abs()
    x *= torch.linspace(1, 0.8, 50, dtype=torch.float64).repeat_interleave(4).repeat(2)[:, None]
    x = (x * largest).to(dtype)
    codec = getattr(formats, format.name)
    for rounding in "nearest", "stochastic":
        got = place.get(codec.fake_quantize(put(place, x), rounding=rounding))
        assert got.isfinite().all()
        assert (got[:, 0].sign() == x[:, 0].sign()).all()
    assert_same_parts(place, codec.quantize(put(place, x)), oracle.quantize(format, x))


SCALE_CHECKS = [check_least_unsaturated_scale, check_no_drift, check_finite]

"""docs/block-formats.md in eager torch. It finds a code by searching a list of all the values."""

import math

import torch
from torch import Tensor

from ..codegen.model import BlockFormat, FixedPoint, Floating, Integer, Listed, Nibble
from . import carried
from .oracle import expected

f32, u8 = torch.float32, torch.uint8


def values_of(format: BlockFormat) -> Tensor:
    """Of each code."""
    match format.element.format:
        case Listed(values):
            return torch.tensor(values)
        case Nibble(offset):
            return (torch.arange(16.0) - offset + 8) % 16 - 8
        case FixedPoint(bits, fraction_bits):
            return carried.values_of(Integer(bits, signed=True)).float() / (1 << fraction_bits)
        case narrow:
            return carried.values_of(narrow).float()


def ladder_of(format: BlockFormat) -> Tensor:
    """The finite values, in ascending order."""
    values = values_of(format)
    ladder: Tensor = torch.unique(values[values.isfinite()])
    return ladder


def reach_of(format: BlockFormat) -> list[float]:
    """How far the values go above 0 and below it. A side without values has no say in a scale."""
    ladder = ladder_of(format)
    return [end if end > 0 else math.inf for end in (ladder[-1].item(), -ladder[0].item())]


def nearest_codes(format: BlockFormat, x: Tensor) -> Tensor:
    values, element, x = values_of(format).double(), format.element.format, x.contiguous()
    if format.has_integers:
        unit = values[values > 0].min()
        whole = (x.double().clamp(values.min(), values.max()) / unit).round().long()
        return (whole + (element.offset if isinstance(element, Nibble) else 0)) % len(values)
    if isinstance(element, Listed):
        ladder = ladder_of(format)
        rung = torch.bucketize(x.double(), (ladder[1:].double() + ladder[:-1]) / 2)
        return (values == ladder[:, None]).int().argmax(1)[rung]
    ladder = values[: len(values) // 2]
    ladder = ladder[ladder.isfinite()]
    middles, size = (ladder[1:] + ladder[:-1]) / 2, x.abs().double()
    down, up = (torch.bucketize(size, middles, right=right) for right in (False, True))
    codes = torch.where(down % 2 == 0, down, up)
    signed = codes + x.signbit() * (len(values) // 2)
    return signed.where(~values[signed].isnan(), codes)  # where there is no negative zero


def packed(format: BlockFormat, codes: Tensor) -> Tensor:
    if format.element.per_byte == 2:
        first, second = codes[..., ::2], codes[..., 1::2]
        codes = first * 16 + second if format.high_nibble_first else first + second * 16
    return codes.to(u8)


def unpacked(format: BlockFormat, codes: Tensor) -> Tensor:
    codes = expected(codes, codes.dtype).view(u8).long()
    if format.element.per_byte == 1:
        return codes % len(values_of(format))
    pair = [codes % 16, codes // 16]
    return torch.stack(pair[::-1] if format.high_nibble_first else pair, -1).flatten(-2)


def _exponents(format: BlockFormat, magnitude: Tensor, reach: float, rule: str) -> Tensor:
    """Biased, and not yet within the range of a scale."""
    element, bits = format.element.format, magnitude.view(torch.int32).long()
    fraction, exponent = math.frexp(reach)
    needed = fraction.as_integer_ratio()[1].bit_length() - 2
    m = element.mantissa_bits if isinstance(element, Floating) else min(needed, 22)
    mantissa = bits % 2**23
    goes_up: Tensor = {
        "floor": torch.tensor(False),
        "ceil": mantissa > 0,
        "even": mantissa >= 2**23 - 2 ** (22 - m),
        "rceil": mantissa > (2 * fraction - 1) * 2**23,
    }[rule]
    return bits // 2**23 + goes_up - (exponent - 1)


def _power_scales(format: BlockFormat, above: Tensor, below: Tensor, rule: str) -> Tensor:
    up, down = reach_of(format)
    if isinstance(format.element.format, FixedPoint):
        down = up
    elif format.has_integers:
        below, down = below.nextafter(torch.zeros(())), up
    exponents = _exponents(format, above, up, rule).maximum(_exponents(format, below, down, rule))
    assert format.scale
    return exponents.clamp(0, 254).to(u8).view(getattr(torch, format.scale.dtype))


def _floats(scales: Tensor) -> Tensor:
    return expected(scales, f32)


def _range_of_scales(dtype: torch.dtype) -> tuple[float, float]:
    """A scale of one byte is never 0."""
    if dtype.itemsize > 1:
        return 0, torch.finfo(dtype).max
    values = _floats(torch.arange(256, dtype=u8).view(dtype))
    positive = values[values.isfinite() & (values > 0)]
    return positive.min().item(), positive.max().item()


def _nearest_scales(exact: Tensor, dtype: torch.dtype) -> Tensor:
    return expected(exact.nan_to_num(0, math.inf).clamp(*_range_of_scales(dtype)), dtype)


def _global_scale(format: BlockFormat, peak: Tensor, dtype: torch.dtype) -> Tensor:
    (up, down), largest = reach_of(format), _range_of_scales(dtype)[1]
    if peak == 0 or not peak.isfinite():
        return peak * 0
    reach, info = min(up, down) * largest, torch.finfo(f32)
    widest = max(reach, largest) if up == down else largest
    greatest = (torch.tensor(info.max) / widest * (1 - 2.0**-22)).item()
    if up == down:
        return (peak / reach).clamp(info.tiny, greatest)
    twice = (peak / reach * 2).clamp(info.tiny, greatest).item()
    return torch.tensor(2.0 ** (math.frexp(twice)[1] - 1))


def _chosen(
    format: BlockFormat, above: Tensor, below: Tensor, dtype: torch.dtype, rule: str, g: Tensor
) -> tuple[Tensor, Tensor]:
    """Scales, and zero points that are 0 in a format without them."""
    (up, down), zero_points = reach_of(format), torch.zeros_like(above)
    if format.has_power_scale:
        return _power_scales(format, above, below, rule), zero_points
    if format.has_zero_points:
        span = (above.double() + below) / 2  # halved, so that it fits a float32
        exact = ((above + below) / (up + down)).where(span < 1e38, span.float() / ((up + down) / 2))
        scales = _nearest_scales(exact, dtype)

        def zero_points_for(scales: Tensor) -> Tensor:
            return (below / _floats(scales) - down).clamp(-down, up).round()

        falls_short = (above / _floats(scales) + zero_points_for(scales)).round() < up
        scales = _select(falls_short, _lower(scales, 4 if dtype == f32 else 1), scales)
        zero_points = zero_points_for(scales)
    else:
        scales = _nearest_scales((above / (up * g)).fmax(below / (down * g)), dtype)
    if format.has_integers and dtype.itemsize > 1:
        zero_points[scales == 0] = 0
        scales[scales == 0] = torch.finfo(dtype).eps
    return scales, zero_points


def _scaled(x: Tensor, scales: Tensor, zero_points: Tensor, g: Tensor) -> Tensor:
    factor = (_floats(scales) * g)[..., None]
    quotients = x / factor.where(factor != 0, math.inf)
    return quotients.where(zero_points[..., None] == 0, quotients + zero_points[..., None])


def _overflows(
    format: BlockFormat,
    x: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    g: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """Whether each element would decode to infinity, though its block has none."""
    codes = nearest_codes(format, _scaled(x, scales, zero_points, g).nan_to_num(0))
    decoded = (values_of(format)[codes] - zero_points[..., None]) * (_floats(scales) * g)[..., None]
    return decoded.to(dtype).isinf() & x.isfinite().all(-1, keepdim=True)


def _lower(scales: Tensor, steps: int = 1) -> Tensor:
    """So many codes lower, unless that is 0."""
    codes = scales.view({1: u8, 2: torch.int16, 4: torch.int32}[scales.itemsize])
    return (codes - steps).where(codes > steps, codes).view(scales.dtype)


def _select(condition: Tensor, these: Tensor, others: Tensor) -> Tensor:
    return expected(_floats(these).where(condition, _floats(others)), others.dtype)


def _greatest_ordinary(
    format: BlockFormat, src: torch.dtype, scale: torch.dtype, g: Tensor
) -> Tensor:
    """A block with a greater amax is near the end of the range of its dtype, or of the scales."""
    info, ladder, reach = torch.finfo(src), ladder_of(format), min(reach_of(format))
    tie = torch.tensor(info.max + 2.0 ** math.floor(math.log2(info.max)) * info.eps / 2)
    last_finite = tie.nextafter(torch.zeros(()))
    largest = _range_of_scales(scale)[1] * g
    ordinary = (last_finite * (reach / ladder.abs().max() / 4)).minimum(largest * reach)
    return ordinary.where(largest.isfinite(), -1)


def _searched(format: BlockFormat, x: Tensor, usual: Tensor, g: Tensor) -> Tensor:
    """The squares are summed in float32, one after the other."""
    last = expected(torch.tensor(_range_of_scales(usual.dtype)[1]), usual.dtype).view(u8).item()
    steps = torch.tensor([0, 5, -1, 4, 1])
    codes = (usual.view(u8).long()[..., None] + steps).clamp(1, last).to(u8)
    scales = _floats(codes.view(usual.dtype))
    errors = torch.zeros_like(scales)
    for column in x.unbind(-1):
        scaled = column[..., None] * (1 / (scales * g))
        errors += (values_of(format)[nearest_codes(format, scaled.nan_to_num(0))] - scaled) ** 2
    errors *= (scales / scales[..., :1]) ** 2
    best = errors.nan_to_num(math.inf, math.inf).argmin(-1).where(errors[..., 0].isfinite(), 0)
    return codes.gather(-1, best[..., None])[..., 0].view(usual.dtype)


def quantize(
    format: BlockFormat,
    src: Tensor,
    block: int | None = None,
    scale_rounding: str | None = None,
    global_scale: Tensor | float | None = None,
    scales: Tensor | None = None,
    zero_points: Tensor | None = None,
    search: bool = False,
) -> tuple[Tensor, ...]:
    """With the codes as uint8."""
    length = block or format.block
    x = src.float().reshape(*src.shape[:-1], src.shape[-1] // length, length)
    above, below = x.amax(-1).clamp(min=0).abs(), x.amin(-1).clamp(max=0).abs()
    peak, g = above.maximum(below), torch.tensor(1.0)
    dtype = getattr(torch, format.scale.dtype) if format.scale else src.dtype
    if global_scale is not None:
        g = torch.as_tensor(global_scale, dtype=f32)
    elif format.has_global_scale:
        g = _global_scale(format, peak.max(), dtype)

    is_lost = peak.isnan() | ((g == 0) & (peak != 0))
    stays_finite = not format.has_power_scale or (
        scales is None and scale_rounding in (None, "floor")
    )
    if scales is None:
        scales, zero_points = _chosen(format, above, below, dtype, scale_rounding or "floor", g)
        if format.has_power_scale:
            is_lost |= peak.isinf() & (min(reach_of(format)) < 2)
        else:
            is_lost |= peak.isinf() & (not format.has_global_scale)
            lower = _lower(scales)
            overflows, still = (
                _overflows(format, x, tried, zero_points, g, src.dtype).any(-1)
                for tried in (scales, lower)
            )
            scales = _select(overflows & ~still, lower, scales)
            if search:
                is_ordinary = peak <= _greatest_ordinary(format, src.dtype, dtype, g)
                scales = _select(is_ordinary, _searched(format, x, scales, g), scales)
    else:
        is_lost |= (_floats(scales) == 0) & (peak != 0)
        zero_points = torch.zeros_like(peak) if zero_points is None else zero_points.float()
    is_lost |= ~(_floats(scales) * g).isfinite() | g.signbit()

    scaled = _scaled(x, scales, zero_points, g).where(~is_lost[..., None], 0)
    if stays_finite:  # an element that would decode to infinity is rounded towards 0 instead
        ladder = ladder_of(format)
        rung = torch.bucketize(values_of(format)[nearest_codes(format, scaled)], ladder)
        outwards = (x.sign() * _floats(scales).sign()[..., None]).nan_to_num(0).long()
        inner = ladder[(rung - outwards).clamp(0, len(ladder) - 1)]
        overflows = _overflows(format, x, scales, zero_points, g, src.dtype)
        scaled = inner.where(overflows & ~is_lost[..., None], scaled)

    parts = [packed(format, nearest_codes(format, scaled.flatten(-2)))]
    parts.append(_select(is_lost, torch.tensor(math.nan), scales))
    if format.has_zero_points:
        parts.append(zero_points.where(~is_lost, 0).to(torch.int8))
    return (*parts, g) if format.has_global_scale else tuple(parts)


def dequantize(
    format: BlockFormat,
    codes: Tensor,
    scales: Tensor,
    *extra: Tensor,
    dtype: torch.dtype = f32,
    inverse_global_scale: Tensor | None = None,
) -> Tensor:
    """`extra` is the zero points or the global scale, for a format that has one of them."""
    x = torch.unflatten(values_of(format)[unpacked(format, codes)], -1, (scales.shape[-1], -1))
    factor = _floats(scales)
    if format.has_zero_points:
        x = x - extra[0][..., None]
    if inverse_global_scale is not None:
        factor = factor / inverse_global_scale
    elif format.has_global_scale:
        factor = factor * extra[0]
    return (x * factor[..., None]).flatten(-2).to(dtype)

"""The values of the types that torch lacks, from a list of all their codes.

It follows docs/declarations.md, and shares no code with typedcopy's kernels.
"""

import math
from functools import cache

import torch
from torch import Tensor

from .._carriers import carried_by
from ..codegen.model import Floating, FromDouble, Integer, LowestStep, Nan, Overflow

Narrow = Floating | Integer


def format_of(dtype: torch.dtype) -> Narrow | None:
    """The type that a module from `load` has put on this carrier, if there is one."""
    scalar = carried_by(str(dtype).removeprefix("torch."))
    if scalar and isinstance(scalar.format, Floating | Integer) and scalar.format.bits <= 8:
        return scalar.format
    return None


def _magnitude(format: Floating, code: int) -> float:
    """As if every code were finite."""
    exponent, fraction = divmod(code, 1 << format.mantissa_bits)
    if exponent == 0 and not format.is_power_of_two:
        return math.ldexp(fraction, 1 - format.bias - format.mantissa_bits)
    return math.ldexp(1 + fraction / (1 << format.mantissa_bits), exponent - format.bias)


def _sign_bit(format: Floating) -> int:
    return 1 << (format.bits - 1) if format.signed else 0


def _has_infinity(format: Floating) -> bool:
    return format.nan in (Nan.IEEE, Nan.P3109)


def _has_one_zero(format: Floating) -> bool:
    return format.nan in (Nan.NEGATIVE_ZERO, Nan.P3109)


def _value(format: Narrow, code: int) -> float:
    if isinstance(format, Integer):
        return code - (1 << format.bits) if format.signed and code >> (format.bits - 1) else code
    if _has_one_zero(format) and code == _sign_bit(format):
        return -math.nan
    magnitude, sign = code & ~_sign_bit(format), -1 if code & _sign_bit(format) else 1
    if magnitude <= format.largest_code:
        return sign * _magnitude(format, magnitude)
    is_infinite = _has_infinity(format) and magnitude == format.largest_code + 1
    return math.copysign(math.inf if is_infinite else math.nan, sign)


@cache
def values_of(format: Narrow) -> Tensor:
    """Of each code, in float64."""
    values = [_value(format, code) for code in range(1 << format.bits)]
    return torch.tensor(values, dtype=torch.float64)


def limits(format: Narrow) -> tuple[float, float]:
    values = values_of(format)
    return values[values.isfinite()].min().item(), values[values.isfinite()].max().item()


def decoded(codes: Tensor, format: Narrow) -> Tensor:
    """In float32 or int64, which hold every value."""
    values = values_of(format)[codes.view(torch.uint8).long() % (1 << format.bits)]
    return values.long() if isinstance(format, Integer) else values.float()


def _to_round(x: Tensor, format: Floating) -> Tensor:
    """Doubles that round to the format as the real numbers x do."""
    is_wide_integer = not x.is_floating_point() and x.itemsize >= 4
    is_once = (
        format.rounds_integers_once if is_wide_integer else format.from_double is FromDouble.ONCE
    )
    if not is_once:
        return x.float().double()
    if not (is_wide_integer and x.itemsize == 8):
        return x.double()
    # The last 12 bits of a large integer count only by whether they are all 0.
    bits = x.view(torch.int64)
    coarse = (bits >> 12 << 12 | (bits % 4096 > 0) * 2048).view(x.dtype).double()
    return coarse.where(x.double().abs() >= 2**53, x.double())


def _float_codes(x: Tensor, format: Floating) -> Tensor:
    if str(x.dtype).endswith("fnuz"):  # its NaN has the sign bit, which torch's cast drops
        x = x.float().nan_to_num(-math.nan)
    x, beyond, sign = _to_round(x, format), format.largest_code + 1, _sign_bit(format)
    ladder = torch.tensor([_magnitude(format, c) for c in range(beyond + 1)], dtype=torch.float64)
    middles, size = (ladder[1:] + ladder[:-1]) / 2, x.abs().contiguous()
    down, up = (torch.bucketize(size, middles, right=right) for right in (False, True))
    codes = up if format.is_power_of_two else torch.where(down % 2 == 0, down, up)
    if format.is_power_of_two and format.lowest_step is not LowestStep.NEAREST:
        codes = codes.where((codes > 0) | (size <= ladder[0]), 1)
    if format.overflow is Overflow.SATURATE:
        codes = codes.clamp(max=format.largest_code)
    is_negative = x.signbit() & (codes > 0) if _has_one_zero(format) else x.signbit()
    codes = codes | is_negative * sign
    if format.nan is Nan.NONE:
        return codes.where(~x.isnan(), ~x.signbit() * sign)
    return codes.where(~x.isnan(), int(values_of(format).isnan().nonzero()[-1]))


def encoded(x: Tensor, dtype: torch.dtype, format: Narrow) -> Tensor:
    """x is real, and has one of torch's own dtypes. An integer type must have fewer than 8 bits."""
    if isinstance(format, Floating):
        codes = _float_codes(x, format)
    elif x.is_floating_point():
        codes = x.double().nan_to_num(0).clamp(*limits(format)).long()
    else:
        codes = x.long()
    return (codes % (1 << format.bits)).to(torch.uint8).view(dtype)

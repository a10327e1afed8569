"""The dtypes, and flat CPU tensors of values to test with."""

import math
from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor

from .._carriers import carried_by
from ..codegen.model import Integer
from . import carried

_NAMES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
complex32 bcomplex32 complex64 complex128 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz
float8_e5m3fnu float8_e8m0fnu"""
# torch's own dtypes with numbers.
DTYPES: list[torch.dtype] = [getattr(torch, n) for n in _NAMES.split() if hasattr(torch, n)]
WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def name(dtype: torch.dtype) -> str:
    """torch's name, or that of the declared type which the dtype carries."""
    own = str(dtype).removeprefix("torch.")
    return scalar.name if (scalar := carried_by(own)) else own


def has_numbers(dtype: torch.dtype) -> bool:
    """Such dtypes convert to each other. Any other holds bits, and is copied only to itself."""
    return dtype in DTYPES or carried.format_of(dtype) is not None


def is_signed(dtype: torch.dtype) -> bool:
    return traits.signed if (traits := carried.format_of(dtype)) else dtype.is_signed


def _cast(values: Tensor, dtype: torch.dtype) -> Tensor:
    if format := carried.format_of(dtype):
        return carried.encoded(values.real, dtype, format)
    return values.to(dtype)


def is_integer(dtype: torch.dtype) -> bool:
    if format := carried.format_of(dtype):
        return isinstance(format, Integer)
    return dtype in DTYPES and not (
        dtype.is_floating_point or dtype.is_complex or dtype == torch.bool
    )


def as_rows(flat: Tensor) -> Tensor:
    """A row of bytes for each element, since torch cannot index or repeat every dtype."""
    return flat.view(torch.uint8).view(-1, flat.itemsize)


def from_rows(rows: Tensor, dtype: torch.dtype) -> Tensor:
    return rows.contiguous().view(-1).view(dtype)


def random_bits(count: int, dtype: torch.dtype, seed: int = 0) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    size = (count * dtype.itemsize,)
    return torch.randint(0, 256, size, dtype=torch.uint8, generator=generator).view(dtype)


def ordinary(count: int, dtype: torch.dtype, seed: int = 0) -> Tensor:
    """Values whose conversion to any type torch defines."""
    if not has_numbers(dtype):
        return random_bits(count, dtype, seed)
    generator = torch.Generator().manual_seed(seed)
    values = torch.rand(count, 2, generator=generator) * 110
    values *= torch.rand(count, 2, generator=generator) > 0.25
    return _cast(torch.view_as_complex(values), dtype)


def numbers(count: int, dtype: torch.dtype, seed: int = 0) -> Tensor:
    """Of either sign, and away from 0."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(min(count, 20_011), 2, generator=generator, dtype=torch.float64)
    values += values.sign() / 4
    real = values[:, 0].clone(memory_format=torch.contiguous_format)
    values = _cast(torch.view_as_complex(values) if dtype.is_complex else real, dtype)
    return from_rows(as_rows(values).repeat(count // 20_011 + 1, 1)[:count].clone(), dtype)


def weights(count: int, dtype: torch.dtype, seed: int = 0, is_hard: bool = False) -> Tensor:
    """Of sizes that drift. Hard ones span the whole range, and have zeros, infinity and NaN."""
    generator, info = torch.Generator().manual_seed(seed), torch.finfo(dtype)
    low, high = (math.log2(info.tiny * info.eps), math.log2(info.max)) if is_hard else (-6, 4)
    exponents = torch.empty(count // 96 + 1, 1).uniform_(low - 3, high, generator=generator)
    x = torch.randn(len(exponents), 96, generator=generator) * exponents.exp2()
    x = x.clamp(-info.max, info.max).view(-1)[:count]
    if is_hard:
        x[count // 3 : count // 3 + 300] *= 0
        for value in math.nan, -math.nan, math.inf, -math.inf, info.max, 0.0:
            x[torch.randint(count, (count // 3000 + seed % 2,), generator=generator)] = value
    return x.to(dtype)


def _around(values: Tensor) -> Tensor:
    """Each float with its neighbours."""
    bits = values.view(WORDS[values.itemsize])
    return torch.cat([bits + step for step in (-1, 0, 1)]).view(values.dtype)


def _ties() -> Iterator[Tensor]:
    """Every value of a narrow float (some, for 16 bits), and the midpoints between neighbours."""
    for dtype in DTYPES:
        if dtype.is_floating_point and dtype.itemsize <= 2:
            grid = torch.unique(hard_values(dtype).double().abs())
            grid = grid[grid.isfinite()]
            grid = torch.cat([grid, 2 * grid[-1:] - grid[-2:-1]])  # the first that overflows
            pairs = torch.stack([grid[:-1], grid[1:]], 1)
            if len(pairs) > 256:
                pairs = torch.cat([pairs[:40], pairs[::53], pairs[-40:]])
            yield torch.cat([pairs[:, 1], pairs.mean(1)])


def hard_values(dtype: torch.dtype) -> Tensor:
    """Every code of a type of up to 16 bits; the edges of every conversion for the rest."""
    if format := carried.format_of(dtype):
        return (torch.arange(1024) % (1 << format.bits)).to(torch.uint8).view(dtype)
    return _hard_values(dtype)


@cache
def _hard_values(dtype: torch.dtype) -> Tensor:
    if dtype.is_complex:
        parts = hard_values(dtype.to_real())
        zeros = torch.zeros_like(parts[::7])
        pairs = [(parts, parts.flip(0)), (zeros, parts[::7]), (parts[::7], -zeros), (zeros, -zeros)]
        return torch.cat([torch.stack(pair, 1) for pair in pairs]).view(-1).view(dtype)
    if dtype.itemsize <= 2:
        patterns = torch.arange(256**dtype.itemsize).to(WORDS[dtype.itemsize])
        return patterns.repeat(4 if dtype.itemsize == 1 else 1).view(dtype)

    word = WORDS[dtype.itemsize]
    if dtype.is_floating_point:
        powers = 2.0 ** torch.arange(-151, 130, dtype=torch.float64)
        special = [0, math.inf, math.nan, 5e-324, 1e-310, 1e300, 3e9 + 1, 2**40 + 257, 2**31 - 0.5]
        exact = [*_ties(), powers, powers * 1.5, powers + 1, powers * (1 + 2**-24)]
        values = torch.cat([*exact, torch.tensor(special, dtype=torch.float64)])
        # Neighbours as floats and as doubles: the latter tell one rounding from two.
        values = torch.cat([_around(values.float()).to(dtype), _around(values.to(dtype))])
        edges = torch.cat([values, -values]).view(word)
    else:
        marks = [
            sign * ((1 << high) + (tie << high >> kept) + nudge)
            for high in range(8 * dtype.itemsize)
            for kept in (1, 3, 4, 8, 11, 24, 53)
            for tie in (0, 1, 3)
            for nudge in (-1, 0, 1)
            for sign in (1, -1)
        ]
        edges = torch.tensor([mark % 2**64 for mark in marks], dtype=torch.uint64).view(torch.int64)
        edges = edges.to(word)
    # A batch takes a shorter way if all its values fit int32, so some must hold no others.
    small = torch.linspace(-70000 * dtype.is_signed, 70000, 2001).to(dtype).view(word)
    return torch.cat([small, edges, random_bits(4096, word)]).view(dtype)


def legal_hard_values(dtype: torch.dtype) -> Tensor:
    """Without the bool bytes other than 0 and 1, to which torch gives no meaning."""
    return ordinary(1024, dtype) if dtype == torch.bool else hard_values(dtype)


def mixed(dtype: torch.dtype, seed: int = 0) -> Tensor:
    """Ordinary and hard values, shuffled. Their number is prime, so rows do not repeat them."""
    return _mixed(dtype, seed, has_numbers(dtype))  # a later `load` may give a carrier numbers


@cache
def _mixed(dtype: torch.dtype, seed: int, with_numbers: bool) -> Tensor:
    if not with_numbers:
        return random_bits(251, dtype, seed)
    generator, hard = torch.Generator().manual_seed(seed), as_rows(legal_hard_values(dtype))
    signed = numbers(80, torch.complex128, seed) * 20
    signed = signed if is_signed(dtype) else signed.abs()
    picked = hard[torch.randint(len(hard), (61,), generator=generator)]
    rows = torch.cat([as_rows(ordinary(110, dtype, seed)), as_rows(_cast(signed, dtype)), picked])
    return from_rows(rows[torch.randperm(len(rows), generator=generator)], dtype)

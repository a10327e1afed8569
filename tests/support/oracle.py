"""What a copy should give: torch's answer where it has one, or else the contract's."""

import math
import warnings
from contextlib import contextmanager
from functools import cache

import torch

import typedcopy

NAMES = """bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
complex32 bcomplex32 complex64 complex128 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz
float8_e5m3fnu float8_e8m0fnu"""
DTYPES = [getattr(torch, name) for name in NAMES.split() if hasattr(torch, name)]
OPAQUE = [
    *(torch.bits1x8, torch.bits2x4, torch.bits4x2, torch.bits8, torch.bits16),
    torch.float4_e2m1fn_x2,
]
WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

warnings.filterwarnings("ignore", "Casting complex values|.*support is experimental")


def name(dtype):
    return str(dtype).removeprefix("torch.")


def is_integer(dtype):
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


@contextmanager
def natively(calls=1, library=typedcopy):
    """Asserts that our kernels serve the block, so that a test never compares torch with torch."""
    before = library.stats()
    yield
    after = library.stats()
    assert (after.native - before.native, after.delegated - before.delegated) == (calls, 0)


@contextmanager
def delegated(calls=1, library=typedcopy):
    before = library.stats()
    yield
    after = library.stats()
    assert (after.native - before.native, after.delegated - before.delegated) == (0, calls)


@contextmanager
def flushing(on=True):
    """Subnormals count as 0, on one thread: torch's other threads would keep them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    assert torch.set_flush_denormal(on)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def components(tensor):
    """A flat, real tensor of the logical values' bits."""
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor).view(-1)
    return flat.view(flat.dtype.to_real()) if flat.is_complex() else flat


def assert_same(got, want):
    """Bit for bit, except that a NaN may be any NaN."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    got, want = components(got), components(want)
    word = WORDS[got.itemsize]
    wrong = got.view(word) != want.view(word)
    if got.is_floating_point() and wrong.any():
        wrong &= ~(got.double().isnan() & want.double().isnan())
    if wrong.any():
        at = wrong.nonzero()[:4, 0].tolist()
        shown = [(i, got[i].item(), want[i].item()) for i in at]
        raise AssertionError(f"{wrong.sum()} of {len(got)} differ; (index, got, want): {shown}")


def _contract_integer(value, dtype):
    info = torch.iinfo(dtype)
    if math.isnan(value):
        return 0
    if dtype in (torch.int32, torch.int64):
        return int(max(info.min, min(info.max, value)))
    if math.isinf(value) or (
        dtype in (torch.int8, torch.int16, torch.uint16) and abs(value) >= 2**31
    ):
        return 0
    return (int(value) - info.min) % 2**info.bits + info.min


def expected(src, dtype):
    """`src` as `dtype`."""
    src = src.resolve_conj().resolve_neg()
    result = torch.empty(src.shape, dtype=dtype).copy_(src)
    if is_integer(dtype) and (src.is_floating_point() or src.is_complex()):
        values = torch.empty(src.shape, dtype=torch.float64).copy_(src).trunc()
        info = torch.iinfo(dtype)
        undefined = ~((values >= float(info.min)) & (values < float(info.max + 1)))
        answers = [_contract_integer(value, dtype) for value in values[undefined].tolist()]
        word = WORDS[dtype.itemsize]
        result.view(word)[undefined] = torch.tensor(answers, dtype=dtype).view(word)
    return result


def random_bits(count, dtype, seed=0):
    generator = torch.Generator().manual_seed(seed)
    size = (count * dtype.itemsize,)
    return torch.randint(0, 256, size, dtype=torch.uint8, generator=generator).view(dtype)


def ordinary(count, dtype, seed=0):
    """Values whose conversion to any type torch defines."""
    if dtype in OPAQUE:
        return random_bits(count, dtype, seed)
    generator = torch.Generator().manual_seed(seed)
    values = torch.rand(count, 2, generator=generator) * 110
    values *= torch.rand(count, 2, generator=generator) > 0.25
    return torch.view_as_complex(values).to(dtype)


def _around(values, steps=(-1, 0, 1)):
    """Each float with its neighbours."""
    bits = values.view(WORDS[values.itemsize])
    return torch.cat([bits + step for step in steps]).view(values.dtype)


def _ties():
    """Every value of a narrow float (some, for 16 bits), and the midpoints between neighbours."""
    for dtype in DTYPES:
        if dtype.is_floating_point and dtype.itemsize <= 2:
            grid = hard_values(dtype).double().abs().unique()
            grid = grid[grid.isfinite()]
            grid = torch.cat([grid, 2 * grid[-1:] - grid[-2:-1]])  # the first that overflows
            pairs = torch.stack([grid[:-1], grid[1:]], 1)
            if len(pairs) > 256:
                pairs = torch.cat([pairs[:40], pairs[::53], pairs[-40:]])
            yield torch.cat([pairs[:, 1], pairs.mean(1)])


@cache
def hard_values(dtype):
    """Every bit pattern of a type of up to 16 bits; the edges of every conversion for the rest."""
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

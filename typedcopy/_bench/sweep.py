"""Random everyday views, to find the slow cases that nobody thought of listing.

A view is drawn as a meta tensor, which has a layout and no memory.
"""

import random
from functools import partial

import torch
from torch import Tensor

from .. import kernels
from .._fused_casts import convert
from .._shipped import copy_
from .race import OURS, Case
from .suites import Suite, bf16, copy_case, e4m3, f16, f32, f64, i32, i64, pair, sample, u8

CASES = 300
FEWEST, MOST = 1 << 11, 1 << 22  # elements

_FEW = 2, 3, 4, 6, 8, 9, 12, 16  # channels, heads, the side of a filter or a patch
_SOME = 20, 28, 32, 49, 56, 64, 80, 100, 112, 128, 224, 256  # batches, the side of an image
_MANY = 320, 500, 512, 640, 768, 1024, 1280, 1500, 2048, 4096  # features, tokens
_UNCHANGED = f32, f32, f32, bf16, f16, u8, i64, f64, torch.cfloat
_CASTS = [(f32, bf16), (f32, f16), (f64, f32), (i64, i32)]
_CASTS += [(dtype, f32) for dtype in (bf16, f16, u8, i64, torch.bool)]
_FUSED = (u8, f32), (u8, bf16), (f32, bf16), (bf16, f32), (f32, f32), (bf16, e4m3), (e4m3, bf16)


def _permuted(rng: random.Random, x: Tensor) -> Tensor:
    return x.permute(rng.sample(range(x.dim()), x.dim()))


def _cropped(rng: random.Random, x: Tensor) -> Tensor:
    """Drops a border, or takes one of the parts of a concatenation."""
    dim = rng.randrange(x.dim())
    size = x.size(dim)
    length = max(2, rng.choice([size - 1, size - 2, size // 2, size // 3]))
    return x.narrow(dim, rng.randint(0, size - length), length)


def _stepped(rng: random.Random, x: Tensor) -> Tensor:
    dim = rng.randrange(x.dim())
    step = min(rng.choice([2, 2, 3, 4]), x.size(dim) - 1)
    return x[(slice(None),) * dim + (slice(None, None, step),)]


def _broadcast(rng: random.Random, x: Tensor) -> Tensor:
    dim = rng.randint(0, x.dim())
    return x.unsqueeze(dim).expand(*x.shape[:dim], rng.choice(_FEW + _SOME), *x.shape[dim:])


def _source(rng: random.Random, dtype: torch.dtype) -> Tensor:
    """A contiguous tensor after up to two operations that make views."""
    rank = rng.choice([2, 2, 3, 3, 4, 4, 5])
    operations = [_permuted, _permuted, _cropped, _stepped, _broadcast]
    operations = rng.sample(operations, rng.choice([0, 1, 1, 1, 1, 2, 2]))
    while True:
        x = torch.empty(rng.choices(_FEW + _SOME + _MANY, k=rank), dtype=dtype, device="meta")
        for operation in operations:
            x = operation(rng, x)
        if FEWEST <= x.numel() <= MOST:
            return x


def _destination(rng: random.Random, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    """A tensor of its own, or one of several that are stacked in a larger one."""
    if rng.random() < 0.75:
        return torch.empty(shape, dtype=dtype, device="meta")
    dim, parts = rng.randint(1, len(shape)), rng.randint(2, 4)
    stack = torch.empty(*shape[:dim], parts, *shape[dim:], dtype=dtype, device="meta")
    return stack.select(dim, rng.randrange(parts))


def _filled(view: Tensor, signed: bool = True) -> Tensor:
    memory = sample((view.untyped_storage().nbytes() // view.itemsize,), view.dtype, signed)
    return memory.as_strided(view.shape, view.stride(), view.storage_offset())


def _label(dst: Tensor, src: Tensor) -> str:
    """The dtypes, the shape, and the strides of src and of dst."""
    strides = f"{src.stride()} -> {'contiguous' if dst.is_contiguous() else dst.stride()}"
    return f"{pair(src.dtype, dst.dtype)} {list(src.shape)} {strides}"


def _case(dst: Tensor, src: Tensor) -> Case:
    # Only torch competes, since a third contender's buffers would push these out of the cache.
    case = copy_case(_filled(dst).zero_(), _filled(src, dst.dtype.is_signed))
    return Case(case.elements, {name: case.contenders[name] for name in (OURS, "torch")})


def sweep(seed: int) -> Suite:
    rng = random.Random(seed)
    for _ in range(CASES):
        dtypes = rng.choice([(dtype, dtype) for dtype in _UNCHANGED] + _CASTS)
        src = _source(rng, dtypes[0])
        dst = _destination(rng, src.shape, dtypes[1])
        yield _label(dst, src), partial(_case, dst, src)


def gaps(seed: int) -> Suite:
    """Casts into a dst with gaps, and of 8-byte elements from a src with gaps."""
    rng = random.Random(seed)
    for _ in range(CASES // 2):
        dtypes = rng.choice([*_CASTS, (f32, f64)])
        src = _source(rng, dtypes[0])
        if max(dtype.itemsize for dtype in dtypes) == 8 and rng.random() < 0.5:
            src = _stepped(rng, src)
            dst = torch.empty(src.shape, dtype=dtypes[1], device="meta")
        else:
            dst = torch.empty(*src.shape, rng.randint(2, 4), dtype=dtypes[1], device="meta")[..., 0]
        yield _label(dst, src), partial(_case, dst, src)


def _fused_case(dst: Tensor, src: Tensor, along: int) -> Case:
    src, out, packed = _filled(src), _filled(dst), sample(tuple(src.shape), src.dtype)
    scale = sample(tuple(n if d == along else 1 for d, n in enumerate(src.shape)), f32) / 64
    if src.dtype == dst.dtype:
        call = partial(kernels.fma, y=scale, z=scale, out=out)
    else:
        call = partial(convert, scale=scale, bias=scale, out=out)
    return Case(
        src.numel(), {OURS: lambda: call(src), "two calls": lambda: call(copy_(packed, src))}
    )


def fused_views(seed: int) -> Suite:
    """`convert` or `fma` of a view, against a contiguous copy of it and then the same call."""
    rng = random.Random(seed)
    for _ in range(CASES // 2):
        dtypes = rng.choice(_FUSED)
        src = _source(rng, dtypes[0])
        dst, along = (
            torch.empty(src.shape, dtype=dtypes[1], device="meta"),
            rng.randrange(src.dim()),
        )
        yield f"{_label(dst, src)}, scaled along {along}", partial(_fused_case, dst, src, along)

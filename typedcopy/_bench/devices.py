"""Copies that are too large for a GPU's cache, and those between it and the host."""

from functools import partial

import torch

from .race import Case
from .suites import (
    Arrange,
    Suite,
    bf16,
    copy,
    copy_case,
    e4m3,
    f16,
    f32,
    f64,
    foreach,
    pair,
    permute,
    sample,
    u8,
)

SIDE = 8192
_CASTS = [(f32, f32), (u8, u8), (u8, f32), (f64, f32), (f32, e4m3), (e4m3, bf16), (f32, bf16)]
_CASTS += [(bf16, f32), (bf16, f16), (bf16, e4m3), (f32, f16), (f16, f32), (f16, e4m3)]
_MOVES = (f32, f32), (bf16, bf16), (e4m3, e4m3), (f32, bf16)


def copies() -> Suite:
    n = SIDE
    for src, dst in _CASTS:
        yield copy("contiguous", (2 * n * n,), src, dst)
    for src, dst in _MOVES:
        yield copy("unaligned", (2 * n * n + 1,), src, dst, lambda x: x[1:])
        yield copy("transposed", (n, n), src, dst, torch.t)
        yield copy("odd transposed", (n - 1, n + 1), src, dst, torch.t)
    yield copy("row slice", (n, n + 64), f32, bf16, lambda x: x[:, :n])
    yield copy("every second", (n * n,), f32, f16, lambda x: x[::2])
    for src in u8, f32:
        yield copy("images to planes", (n // 32, 256, 256, 3), src, f32, permute(0, 3, 1, 2))
    yield copy("planes to images", (n // 32, 3, 256, 256), f32, f32, permute(0, 2, 3, 1))
    yield copy("attention heads", (n // 64, 512, 16, 64), bf16, bf16, permute(0, 2, 1, 3))
    yield copy("broadcast row", (1, n), f32, bf16, lambda x: x.expand(n, n))
    yield copy("broadcast column", (n, 1), f32, f32, lambda x: x.expand(n, n))
    yield copy("16 elements", (16,), f32, bf16)
    yield from foreach()


def transfers() -> Suite:
    def upload(src_dtype: torch.dtype, dtype: torch.dtype, arrange: Arrange) -> Case:
        src = arrange(sample((SIDE, SIDE // 2), src_dtype).cpu())
        return copy_case(torch.zeros(src.shape, dtype=dtype), src)

    def download(src_dtype: torch.dtype, dtype: torch.dtype) -> Case:
        src = sample((SIDE, SIDE // 2), src_dtype)
        return copy_case(torch.zeros(src.shape, dtype=dtype, device="cpu"), src)

    for src, dst in (f32, f32), (u8, f32):
        yield f"upload {pair(src, dst)}", partial(upload, src, dst, lambda x: x)
    yield f"transposed upload {pair(e4m3, e4m3)}", partial(upload, e4m3, e4m3, torch.t)
    yield f"pinned upload {pair(f32, f32)}", partial(upload, f32, f32, torch.Tensor.pin_memory)
    yield f"download {pair(bf16, f32)}", partial(download, bf16, f32)

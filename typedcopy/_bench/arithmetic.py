"""The cases that compute, compared with the same expression in eager torch."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import kernels as shipped
from .._fused_casts import convert, dequantize, quantize
from .race import OURS, Call, Case
from .suites import EMBEDDING, Shape, Suite, bf16, e4m3, f32, pair, sample, u8

TILE = 128
_BLOCKS = {"rows": (1, -1), "tiles": (TILE, TILE)}


def kernels() -> Suite:
    def fma(dtype: torch.dtype) -> Case:
        x, y, z = (sample((1 << 24,), dtype).clone() for _ in range(3))
        return Case(x.numel(), {OURS: lambda: shipped.fma(x, y, z), "torch": lambda: x * y + z})

    def reduce(shape: Shape, dtype: torch.dtype, flipped: bool = False) -> Case:
        x = sample(shape[::-1], dtype).t() if flipped else sample(shape, dtype)
        return Case(x.numel(), {OURS: lambda: shipped.reduce(x), "torch": lambda: x.sum(-1)})

    for dtype in f32, bf16:
        name = str(dtype).removeprefix("torch.")
        yield f"fma 16Mi {name}", partial(fma, dtype)
        yield f"reduce 4096x4096 {name}", partial(reduce, (4096, 4096), dtype)
    for length in 1 << 24, 1 << 18, 256, 32, 4:
        rows = (1 << 24) // length
        yield f"reduce {rows}x{length} float32", partial(reduce, (rows, length), f32)
    yield "reduce 4096x4096 transposed float32", partial(reduce, (4096, 4096), f32, True)


def _blocked(x: Tensor, per_row: bool) -> Tensor:
    """Pads and reshapes a matrix to (blocks down, rows, blocks across, columns)."""
    if per_row:
        return x[:, None, None, :]
    ragged = -len(x) % TILE
    x = F.pad(x, (0, 0, 0, ragged)) if ragged else x
    return x.view(-1, TILE, x.shape[1] // TILE, TILE)


def _eager_quantize(x: Tensor, dtype: torch.dtype, per_row: bool) -> tuple[Tensor, Tensor]:
    largest = torch.finfo(dtype).max if dtype.is_floating_point else torch.iinfo(dtype).max
    blocks = _blocked(x, per_row).float()
    scale = blocks.abs().amax((1, 3), keepdim=True) / largest
    q = (blocks / scale).clamp(-largest, largest)
    q = (q if dtype.is_floating_point else q.round()).to(dtype)
    return q.view(-1, x.shape[1])[: len(x)], scale[:, 0, :, 0]


def _eager_dequantize(q: Tensor, scale: Tensor, dtype: torch.dtype, per_row: bool) -> Tensor:
    by_row = scale if per_row else scale.repeat_interleave(TILE, 0)[: len(q)]
    blocks = q.view(len(q), scale.shape[1], -1)
    return (blocks.float() * by_row[..., None]).to(dtype).view(q.shape)


def _eager_normalize(images: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return (images.permute(0, 3, 1, 2).float() * scale + bias).contiguous()


def _against(ours: Callable[[], Any], eager: Callable[..., Any], *arguments: object) -> Case:
    """Compares `ours` with `eager`, both as it is and compiled for these exact shapes."""
    got, want = ours(), eager(*arguments)
    results = list(zip(got, want)) if isinstance(got, tuple) else [(got, want)]
    if not all(torch.equal(a.view(u8), b.contiguous().view(u8)) for a, b in results):
        raise RuntimeError(f"typedcopy and torch disagree on {eager.__name__}")
    torch.compiler.reset()
    compiled = partial(torch.compile(eager, dynamic=False), *arguments)
    compiled()
    contenders: dict[str, Call] = {
        OURS: ours,
        "torch": partial(eager, *arguments),
        "compile": compiled,
    }
    return Case(results[0][0].numel(), contenders)


def fused() -> Suite:
    def pack(shape: Shape, name: str, dtype: torch.dtype) -> Case:
        x = sample(shape, f32)
        ours = partial(quantize, x, dtype, block=_BLOCKS[name])
        return _against(ours, _eager_quantize, x, dtype, name == "rows")

    def unpack(shape: Shape, name: str, dtype: torch.dtype, result: torch.dtype) -> Case:
        q, scale = quantize(sample(shape, f32), dtype, block=_BLOCKS[name])
        ours = partial(dequantize, q, scale, result, block=_BLOCKS[name])
        return _against(ours, _eager_dequantize, q, scale, result, name == "rows")

    def normalize() -> Case:
        images = sample((32, 224, 224, 3), u8)
        scale, bias = (sample((3, 1, 1), f32) / n for n in (999, 9))
        planes, layout = images.permute(0, 3, 1, 2), torch.contiguous_format
        ours = partial(convert, planes, f32, scale=scale, bias=bias, memory_format=layout)
        return _against(ours, _eager_normalize, images, scale, bias)

    for shape, name, dtype in itertools.product(
        [(768, 3072), EMBEDDING], _BLOCKS, (e4m3, torch.int8)
    ):
        label = f"{shape[0]}x{shape[1]} {name}"
        yield f"quantize {label} {pair(f32, dtype)}", partial(pack, shape, name, dtype)
        yield f"dequantize {label} {pair(dtype, bf16)}", partial(unpack, shape, name, dtype, bf16)
    yield f"normalize 32x224x224x3 {pair(u8, f32)}", normalize

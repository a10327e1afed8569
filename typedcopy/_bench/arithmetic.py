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
from .race import OURS, Call, Case, memcpy
from .suites import EMBEDDING, Shape, Suite, bf16, e4m3, f32, pair, sample, u8

Block = tuple[int, int]

_BLOCKS = {"rows": (1, -1), "tiles": (128, 128), "1x32": (1, 32), "1x128": (1, 128)}
# On a GPU, `reduce` also races against itself with these block sizes and loads for each thread.
_LAUNCHES = list(itertools.product((128, 512), (4, 64)))


def _case(ours: Callable[[], Any], eager: Call, *inputs: Tensor, **peers: Call) -> Case:
    moved = sum(x.nbytes for x in (*inputs, *_tensors(ours())))
    return Case(inputs[0].numel(), {OURS: ours, "torch": eager, **peers, "memcpy": memcpy(moved)})


def _tensors(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def kernels() -> Suite:
    def add(shape: Shape, dtype: torch.dtype) -> Case:
        x, y = sample((4096, 4096), dtype), sample(shape, dtype)
        return _case(lambda: shipped.add(x, y), lambda: x + y, x, y)

    def fma(dtype: torch.dtype) -> Case:
        x, y, z = (sample((1 << 24,), dtype).clone() for _ in range(3))
        return _case(lambda: shipped.fma(x, y, z), lambda: x * y + z, x, y, z)

    def reduce(shape: Shape, dtype: torch.dtype, flipped: bool = False) -> Case:
        x = sample(shape[::-1], dtype).t() if flipped else sample(shape, dtype)
        launches = {
            f"{size}x{loads}": partial(shipped.reduce, x, block_size=size, coarsening=loads)
            for size, loads in (() if x.is_cpu else _LAUNCHES)
        }
        return _case(lambda: shipped.reduce(x), lambda: x.sum(-1), x, **launches)

    for dtype in f32, bf16:
        name = str(dtype).removeprefix("torch.")
        yield f"fma 16Mi {name}", partial(fma, dtype)
        yield f"add a row to 4096x4096 {name}", partial(add, (4096,), dtype)
        yield f"add a column to 4096x4096 {name}", partial(add, (4096, 1), dtype)
        yield f"reduce 4096x4096 {name}", partial(reduce, (4096, 4096), dtype)
    for length in 1 << 24, 1 << 18, 256, 32, 4:
        rows = (1 << 24) // length
        yield f"reduce {rows}x{length} float32", partial(reduce, (rows, length), f32)
    yield "reduce 4096x4096 transposed float32", partial(reduce, (4096, 4096), f32, True)


def _blocked(x: Tensor, block: Block) -> Tensor:
    """Pads and reshapes a matrix to (blocks down, rows, blocks across, columns)."""
    rows, columns = block[0], x.shape[1] if block[1] == -1 else block[1]
    ragged = -len(x) % rows
    x = F.pad(x, (0, 0, 0, ragged)) if ragged else x
    return x.view(-1, rows, x.shape[1] // columns, columns)


def _eager_quantize(x: Tensor, dtype: torch.dtype, block: Block) -> tuple[Tensor, Tensor]:
    largest = torch.finfo(dtype).max if dtype.is_floating_point else torch.iinfo(dtype).max
    blocks = _blocked(x, block).float()
    # On a GPU, torch would multiply by the reciprocal of a plain number.
    scale = blocks.abs().amax((1, 3), keepdim=True) / blocks.new_full((), largest)
    q = (blocks / scale).clamp(-largest, largest)
    q = (q if dtype.is_floating_point else q.round()).to(dtype)
    return q.view(-1, x.shape[1])[: len(x)], scale[:, 0, :, 0]


def _eager_dequantize(q: Tensor, scale: Tensor, dtype: torch.dtype, block: Block) -> Tensor:
    by_row = scale if block[0] == 1 else scale.repeat_interleave(block[0], 0)[: len(q)]
    blocks = q.view(len(q), scale.shape[1], -1)
    return (blocks.float() * by_row[..., None]).to(dtype).view(q.shape)


def _eager_convert(x: Tensor, dtype: torch.dtype) -> Tensor:
    return (x.float() * 2).to(dtype)


def _eager_normalize(images: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return (images.permute(0, 3, 1, 2).float() * scale + bias).contiguous()


def _against(ours: Callable[[], Any], eager: Callable[..., Any], *arguments: object) -> Case:
    """Compares `ours` with `eager`, both as it is and compiled for these exact shapes."""
    results = zip(_tensors(ours()), _tensors(eager(*arguments)), strict=True)
    if not all(torch.equal(a.view(u8), b.contiguous().view(u8)) for a, b in results):
        raise RuntimeError(f"typedcopy and torch disagree on {eager.__name__}")
    torch.compiler.reset()
    compiled = partial(torch.compile(eager, dynamic=False), *arguments)
    inputs = (x for x in arguments if isinstance(x, Tensor))
    return _case(ours, partial(eager, *arguments), *inputs, compile=compiled)


def fused() -> Suite:
    def pack(shape: Shape, block: Block, wide: torch.dtype, dtype: torch.dtype) -> Case:
        x = sample(shape, wide)
        return _against(partial(quantize, x, dtype, block=block), _eager_quantize, x, dtype, block)

    def unpack(shape: Shape, block: Block, dtype: torch.dtype) -> Case:
        q, scale = quantize(sample(shape, f32), dtype, block=block)
        ours = partial(dequantize, q, scale, bf16, block=block)
        return _against(ours, _eager_dequantize, q, scale, bf16, block)

    def scaled(src: torch.dtype, dtype: torch.dtype) -> Case:
        x = sample(EMBEDDING, src)
        return _against(partial(convert, x, dtype, scale=2), _eager_convert, x, dtype)

    def normalize() -> Case:
        images = sample((32, 224, 224, 3), u8)
        scale, bias = (sample((3, 1, 1), f32) / n for n in (999, 9))
        planes, layout = images.permute(0, 3, 1, 2), torch.contiguous_format
        ours = partial(convert, planes, f32, scale=scale, bias=bias, memory_format=layout)
        return _against(ours, _eager_normalize, images, scale, bias)

    shapes, dtypes = [(768, 3072), EMBEDDING], (e4m3, torch.int8)
    for shape, name, dtype in itertools.product(shapes, ("rows", "tiles"), dtypes):
        label, block = f"{shape[0]}x{shape[1]} {name}", _BLOCKS[name]
        yield f"quantize {label} {pair(f32, dtype)}", partial(pack, shape, block, f32, dtype)
        yield f"dequantize {label} {pair(dtype, bf16)}", partial(unpack, shape, block, dtype)
    size = f"{EMBEDDING[0]}x{EMBEDDING[1]}"
    for name, block in _BLOCKS.items():
        yield (
            f"quantize {size} {name} {pair(bf16, e4m3)}",
            partial(pack, EMBEDDING, block, bf16, e4m3),
        )
    for src, dtype in (f32, bf16), (bf16, e4m3):
        yield f"convert {size} with a scale {pair(src, dtype)}", partial(scaled, src, dtype)
    yield f"normalize 32x224x224x3 {pair(u8, f32)}", normalize

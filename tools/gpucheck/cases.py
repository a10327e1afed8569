"""The cases that are timed. To add one, yield it from one of the tables."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any

import format_oracle
import torch
from torch import Tensor

from typedcopy.codegen.model import BlockFormat
from typedcopy.codegen.read.load import load

from .places import Tensors

PARITY = 0.95  # level with torch, less the noise of a timing
STREAMING, TRANSPOSING = 0.9, 0.8  # of the speed of a plain copy of as many bytes

u8, i8, e4m3 = torch.uint8, torch.int8, torch.float8_e4m3fn
f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64

Inputs = Callable[[Tensors], Sequence[Any]]  # each a tensor, or a list of them
Function = Callable[..., Any]  # it returns a tensor, or a sequence of them
Source = Callable[[Tensors, torch.dtype, int], Tensor]  # for a dtype and the side
Block = tuple[int, int]


@dataclass(frozen=True)
class Case:
    label: str
    inputs: Inputs
    ours: Function  # of the library and the inputs
    eager: Function  # of the inputs. It must give the same bits
    least_share: float = 0  # of the speed of a plain copy, on a GPU
    least_speedup: float = PARITY  # over `eager`, on a GPU
    crosses: bool = False  # between the host and the device
    variants: Mapping[str, Function] = field(default_factory=dict)  # of `ours`; the best is named


def _names(*dtypes: torch.dtype) -> str:
    return " -> ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)


def _images(t: Tensors, dtype: torch.dtype, n: int) -> Tensor:
    return t.values(dtype, n // 32, n // 32, n // 32, 3).permute(0, 3, 1, 2)


def _copy_(library: ModuleType, dst: Tensor, src: Tensor) -> Any:
    return library.copy_(dst, src)


def _copy(name: str, source: Source, src: torch.dtype, dst: torch.dtype, share: float = 0) -> Case:
    def inputs(t: Tensors) -> tuple[Tensor, Tensor]:
        x = source(t, src, t.side)
        return t.values(dst, *x.shape), x

    return Case(f"{name} {_names(src, dst)}", inputs, _copy_, Tensor.copy_, share)


def _foreach(name: str, size: Callable[[int], int], dst: torch.dtype) -> Case:
    def inputs(t: Tensors) -> list[list[Tensor]]:
        return [[t.values(dtype, size(t.side)) for _ in range(200)] for dtype in (dst, f32)]

    def ours(library: ModuleType, dsts: list[Tensor], srcs: list[Tensor]) -> list[Tensor]:
        library.foreach_copy_(dsts, srcs)
        return dsts

    def eager(dsts: list[Tensor], srcs: list[Tensor]) -> list[Tensor]:
        torch._foreach_copy_(dsts, srcs)
        return dsts

    return Case(f"foreach, 200 {name} {_names(f32, dst)}", inputs, ours, eager)


def _upload(
    name: str,
    arrange: Callable[[Tensor], Tensor],
    src: torch.dtype,
    dst: torch.dtype,
    speedup: float = PARITY,
) -> Case:
    case = _copy(name, lambda t, dtype, n: arrange(t.on_host(dtype, n, n // 2)), src, dst)
    return replace(case, least_speedup=speedup, crosses=True)


def _download(src: torch.dtype, dst: torch.dtype) -> Case:
    def inputs(t: Tensors) -> tuple[Tensor, Tensor]:
        return t.on_host(dst, t.side**2 // 2), t.values(src, t.side**2 // 2)

    return Case(f"download {_names(src, dst)}", inputs, _copy_, Tensor.copy_, crosses=True)


_CASTS = [(f32, f32), (u8, u8), (u8, f32), (f64, f32), (f32, e4m3), (e4m3, bf16)]
_CASTS += [(f32, bf16), (bf16, f32), (bf16, f16), (bf16, e4m3)]
_CASTS += [(f32, f16), (f16, f32), (f16, bf16), (f16, e4m3)]
_MOVES = [(f32, f32), (bf16, bf16), (e4m3, e4m3), (f32, bf16)]

# A name, the source, the pairs of dtypes, and the least share. The destination is contiguous.
_LAYOUTS: list[tuple[str, Source, list[tuple[torch.dtype, torch.dtype]], float]] = [
    ("contiguous", lambda t, d, n: t.values(d, 2 * n * n), _CASTS, STREAMING),
    ("unaligned", lambda t, d, n: t.values(d, 2 * n * n + 1)[1:], _MOVES, STREAMING),
    ("transposed", lambda t, d, n: t.values(d, n, n).t(), _MOVES, TRANSPOSING),
    ("odd transposed", lambda t, d, n: t.values(d, n - 1, n + 1).t(), _MOVES, TRANSPOSING),
    ("row slice", lambda t, d, n: t.values(d, n, n + 64)[:, :n], [(f32, bf16)], 0),
    ("every second", lambda t, d, n: t.values(d, n * n)[::2], [(f32, f16)], 0),
    ("images to planes", _images, [(u8, f32), (f32, f32)], 0),
    ("planes to images", lambda t, d, n: t.values(d, n // 32, 3, n * 8).mT, [(f32, f32)], 0),
    (
        "heads",
        lambda t, d, n: t.values(d, n // 64, n // 16, 16, 64).transpose(1, 2),
        [(bf16, bf16)],
        0,
    ),
    ("broadcast row", lambda t, d, n: t.values(d, 1, n).expand(n, n), [(f32, bf16)], 0),
    ("broadcast column", lambda t, d, n: t.values(d, n, 1).expand(n, n), [(f32, f32)], 0),
    ("16 elements", lambda t, d, n: t.values(d, 16), [(f32, bf16)], 0),
]


def copies() -> Iterator[Case]:
    for name, source, pairs, share in _LAYOUTS:
        for src, dst in pairs:
            yield _copy(name, source, src, dst, share)
    for dst in f32, bf16:
        yield _foreach("small", lambda n: 768, dst)
        yield _foreach("large", lambda n: n * n // 256, dst)
    yield _upload("upload", lambda x: x, u8, f32, speedup=3)
    yield _upload("transposed upload", torch.t, e4m3, e4m3, speedup=3)
    yield _upload("upload", lambda x: x, f32, f32)
    yield _upload(
        "pinned upload", lambda x: torch.empty_like(x, pin_memory=True).copy_(x), f32, f32
    )
    yield _download(bf16, f32)


def _in_blocks(x: Tensor, block: Block) -> Tensor:
    """As (blocks down, rows, blocks across, columns)."""
    rows, columns = (whole if size == -1 else size for size, whole in zip(block, x.shape))
    return x.view(x.shape[0] // rows, rows, x.shape[1] // columns, columns)


def _quantize(name: str, block: Block, src: torch.dtype, dst: torch.dtype, share: float) -> Case:
    largest = torch.finfo(dst).max if dst.is_floating_point else torch.iinfo(dst).max

    def eager(x: Tensor) -> tuple[Tensor, Tensor]:
        blocks = _in_blocks(x, block).float()
        # On a GPU, torch would multiply by the reciprocal of a plain number.
        scale = blocks.abs().amax((1, 3), keepdim=True) / blocks.new_full((), largest)
        q = (blocks / scale).clamp(-largest, largest)
        return (q if dst.is_floating_point else q.round()).to(dst).view(x.shape), scale[:, 0, :, 0]

    return Case(
        f"quantize {name} {_names(src, dst)}",
        lambda t: [t.values(src, t.side, t.side)],
        lambda library, x: library.quantize(x, dst, block=block),
        eager,
        share,
    )


def _dequantize(name: str, block: Block, src: torch.dtype, dst: torch.dtype) -> Case:
    def inputs(t: Tensors) -> tuple[Tensor, Tensor]:
        q = t.values(src, t.side, t.side)
        return q, t.values(f32, *_in_blocks(q, block).shape[::2])

    def eager(q: Tensor, scale: Tensor) -> Tensor:
        return (_in_blocks(q, block).float() * scale[:, None, :, None]).to(dst).view(q.shape)

    def ours(library: ModuleType, q: Tensor, scale: Tensor) -> Any:
        return library.dequantize(q, scale, dst, block=block)

    return Case(f"dequantize {name} {_names(src, dst)}", inputs, ours, eager, STREAMING)


def _convert(src: torch.dtype, dst: torch.dtype) -> Case:
    return Case(
        f"convert with a scale {_names(src, dst)}",
        lambda t: [t.values(src, t.side, t.side)],
        lambda library, x: library.convert(x, dst, scale=2),
        lambda x: (x.float() * 2).to(dst),
        STREAMING,
    )


# A name, the block, and the pairs of a wide and a narrow dtype.
_BLOCKS: list[tuple[str, Block, list[tuple[torch.dtype, torch.dtype]]]] = [
    ("rows", (1, -1), [(f32, e4m3), (bf16, e4m3), (f16, i8)]),
    ("1x32", (1, 32), [(bf16, e4m3)]),
    ("1x128", (1, 128), [(bf16, e4m3)]),
    ("128x128", (128, 128), [(bf16, e4m3)]),
]


def fused() -> Iterator[Case]:
    for name, block, pairs in _BLOCKS:
        for wide, narrow in pairs:
            yield _quantize(name, block, wide, narrow, STREAMING)
            yield _dequantize(name, block, narrow, wide)
    yield _quantize("whole", (-1, -1), bf16, e4m3, share=0)  # it has to read its source twice
    for src, dst in (f32, bf16), (bf16, e4m3), (f16, f32):
        yield _convert(src, dst)
    planes = torch.contiguous_format
    yield Case(
        f"normalize images {_names(u8, f32)}",
        lambda t: [_images(t, u8, t.side), t.values(f32, 3, 1, 1), t.values(f32, 3, 1, 1)],
        lambda library, x, a, b: library.convert(x, f32, scale=a, bias=b, memory_format=planes),
        lambda x, a, b: x.to(f32, memory_format=planes) * a + b,
        TRANSPOSING,
    )


def _by_oracle(function: Function, format: BlockFormat, **options: Any) -> Function:
    """torch has no block formats, so the tests' definition of them stands in."""

    def eager(first: Tensor, *others: Tensor) -> Any:
        with first.device:
            return function(format, first, *others, **options)

    return eager


def _encode(format: BlockFormat, dtype: torch.dtype) -> Case:
    return Case(
        f"{format.name} from {_names(dtype)}",
        lambda t: [t.values(dtype, t.side, t.side)],
        lambda library, x: getattr(library.formats, format.name).quantize(x),
        _by_oracle(format_oracle.quantize, format),
        STREAMING / 2 if format.has_global_scale else STREAMING,  # which takes a pass of its own
    )


def _decode(format: BlockFormat, dtype: torch.dtype) -> Case:
    def inputs(t: Tensors) -> Iterator[Tensor]:
        grid = t.side, t.side // format.block
        yield t.values(u8, t.side, t.side * format.element.format.bits // 8)
        yield t.values(getattr(torch, format.scale.dtype) if format.scale else dtype, *grid)
        if format.has_zero_points:
            yield t.whole_numbers(i8, *grid)
        if format.has_global_scale:
            yield t.values(f32, 1)

    return Case(
        f"{format.name} to {_names(dtype)}",
        lambda t: list(inputs(t)),
        lambda library, *parts: getattr(library.formats, format.name).dequantize(*parts, dtype),
        _by_oracle(format_oracle.dequantize, format, dtype=dtype),
        STREAMING,
    )


def formats() -> Iterator[Case]:
    shipped = load().formats
    for format, dtype in *((format, bf16) for format in shipped), (shipped[0], f32):
        yield _encode(format, dtype)
        yield _decode(format, dtype)


def _add(name: str, dtype: torch.dtype, shape: Callable[[int], tuple[int, ...]]) -> Case:
    return Case(
        f"add {name} {_names(dtype)}",
        lambda t: [t.values(dtype, t.side, t.side), t.values(dtype, *shape(t.side))],
        lambda library, x, y: library.kernels.add(x, y),
        torch.add,
    )


def _reduce(name: str, length: Callable[[int], int]) -> Case:
    def ours(library: ModuleType, x: Tensor, **launch: int) -> Any:
        return library.kernels.reduce(x, **launch)

    launches = itertools.product((128, 256, 512, 1024), (4, 8, 16, 32, 64))
    return Case(
        f"reduce {name} {_names(f32)}",
        lambda t: [t.whole_numbers(f32, t.side**2).view(-1, length(t.side))],
        ours,
        lambda x: x.sum(-1),
        variants={
            f"block_size={size}, coarsening={loads}": partial(
                ours, block_size=size, coarsening=loads
            )
            for size, loads in launches
        },
    )


def kernels() -> Iterator[Case]:
    yield Case(
        f"fma {_names(f32)}",
        lambda t: [t.values(f32, t.side, t.side) for _ in range(3)],
        lambda library, x, y, z: library.kernels.fma(x, y, z, 2, 3),
        lambda x, y, z: 2 * x * y + 3 * z,
        least_speedup=2,
    )
    for dtype in f32, bf16, f16:
        yield _add("a matrix", dtype, lambda n: (n, n))
        yield _add("a broadcast row", dtype, lambda n: (n,))
    yield _add("a broadcast column", bf16, lambda n: (n, 1))
    yield _reduce("everything", lambda n: n * n)
    yield _reduce("rows", lambda n: n)
    yield _reduce("rows of 256", lambda n: 256)
    yield _reduce("rows of 32", lambda n: 32)


TABLES = {"copies": copies, "fused": fused, "formats": formats, "kernels": kernels}

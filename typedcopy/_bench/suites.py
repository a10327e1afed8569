"""The cases. Each is made only when its turn comes, since some take gigabytes.

While a case is made, torch's default device is the one that is timed.
"""

import importlib.util
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._shipped import copy_, foreach_copy_, interface, to
from ..codegen.model import Opaque
from .race import OURS, Call, Case, memcpy

Suite = Iterator[tuple[str, Callable[[], Case]]]
Shape = tuple[int, ...]
Arrange = Callable[[Tensor], Tensor]

u8, i16, i32, i64 = torch.uint8, torch.int16, torch.int32, torch.int64
f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
e4m3, e5m2 = torch.float8_e4m3fn, torch.float8_e5m2

EMBEDDING = (50257, 768)  # GPT-2's
_NUMPY_HAS = {torch.bool, u8, torch.int8, i16, i32, i64, f16, f32, f64, torch.cfloat, torch.cdouble}


def pair(src: torch.dtype, dst: torch.dtype) -> str:
    return f"{src} -> {dst}".replace("torch.", "")


def sample(shape: Shape, dtype: torch.dtype, signed: bool = True) -> Tensor:
    """Random values that every type can hold, so that torch's answer is defined."""
    count = torch.Size(shape).numel()
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(min(count, 1 << 20), generator=generator, device="cpu")
    values = values.mul(10).clamp(-100, 100)
    values = (values if signed and dtype.is_signed else values.abs()).to(dtype)
    values = values.to(torch.get_default_device())
    return values.repeat(-(-count // len(values)))[:count].view(shape)


def _distinct_bytes(x: Tensor) -> int:
    """An element that is broadcast counts once."""
    return x.itemsize * math.prod(size for size, step in zip(x.shape, x.stride()) if step)


def copy_case(dst: Tensor, src: Tensor) -> Case:
    want = src.to(dst.device, dst.dtype).contiguous()
    if not torch.equal(copy_(dst, src).contiguous().view(u8), want.view(u8)):
        raise RuntimeError(f"typedcopy and torch disagree on {pair(src.dtype, dst.dtype)}")
    contenders: dict[str, Call] = {
        OURS: lambda: copy_(dst, src),
        "torch": lambda: dst.copy_(src),
    }
    if src.device == dst.device:
        contenders["memcpy"] = memcpy(_distinct_bytes(src) + dst.nbytes)
    suits_numpy = torch.get_num_threads() == 1 and src.is_cpu and dst.is_cpu
    if suits_numpy and {src.dtype, dst.dtype} <= _NUMPY_HAS and importlib.util.find_spec("numpy"):
        import numpy

        contenders["numpy"] = partial(numpy.copyto, dst.numpy(), src.numpy(), casting="unsafe")
    return Case(dst.numel(), contenders)


def _copy(shape: Shape, src_dtype: torch.dtype, dtype: torch.dtype, arrange: Arrange) -> Case:
    src = arrange(sample(shape, src_dtype, dtype.is_signed))
    return copy_case(torch.zeros(src.shape, dtype=dtype), src)


def copy(
    label: str, shape: Shape, src: torch.dtype, dst: torch.dtype, arrange: Arrange = lambda x: x
) -> tuple[str, Callable[[], Case]]:
    return f"{label} {pair(src, dst)}".strip(), partial(_copy, shape, src, dst, arrange)


def _size(shape: Shape) -> str:
    return "x".join(map(str, shape))


def permute(*order: int) -> Arrange:
    return lambda x: x.permute(order)


def summary() -> Suite:
    yield copy("16 elements", (16,), f32, bf16)
    for src, dst in (f32, bf16), (bf16, f16), (f32, e4m3), (e4m3, bf16):
        yield copy("768x3072", (768, 3072), src, dst)
    yield copy("transposed 2048x2048", (2048, 2048), f32, bf16, torch.t)
    yield copy("images to planes", (32, 224, 224, 3), u8, f32, permute(0, 3, 1, 2))


def pairs() -> Suite:
    binding = interface.binding()
    dtypes = [
        getattr(torch, scalar.dtype)
        for scalar in binding.declarations.scalars
        if scalar.name in binding.dtypes and not isinstance(scalar.format, Opaque)
    ]
    for src, dst in itertools.product(dtypes, dtypes):
        yield copy("", (1 << 16,), src, dst)


def everyday() -> Suite:
    """The pairs that most programs use, without the rare ones that inflate the mean gain."""
    for src, dst in itertools.product((u8, i32, i64, f16, bf16, f32, f64), repeat=2):
        yield copy("", (1 << 16,), src, dst)


def small() -> Suite:
    for shape in (1,), (16,), (768,), (2, 3, 4, 5):
        for src, dst in (f32, f32), (f32, bf16), (i64, i32):
            yield copy(_size(shape), shape, src, dst)
    yield copy("transposed 8x8", (8, 8), f32, f32, torch.t)


def layouts() -> Suite:
    for shape in (1000, 1000), (1024, 1024), (768, 3072), (4096, 4096), (5003, 3001):
        for src, dst in (u8, u8), (f16, f16), (f32, f32), (f64, f64), (f32, bf16), (e4m3, bf16):
            yield copy(f"transposed {_size(shape)}", shape, src, dst, torch.t)
    to_planes, to_pixels = permute(0, 3, 1, 2), permute(0, 2, 3, 1)
    yield copy("images to planes", (32, 224, 224, 3), u8, u8, to_planes)
    yield copy("images to planes", (32, 224, 224, 3), u8, f32, to_planes)
    yield copy("planes to images", (32, 3, 224, 224), f32, u8, to_pixels)
    yield copy("stereo to planes", (1 << 21, 2), i16, f32, torch.t)
    yield copy("to channels_last", (32, 64, 56, 56), f32, f32, to_pixels)
    yield copy("3x3 filters", (512, 512, 3, 3), f32, f32, to_pixels)
    yield copy("pixel shuffle", (8, 16, 2, 2, 96, 96), f16, f16, permute(0, 1, 4, 2, 5, 3))
    yield copy("attention heads", (8, 1024, 16, 64), f16, f16, permute(0, 2, 1, 3))
    yield copy("rank 6 reversed", (12,) * 6, f32, f32, permute(5, 4, 3, 2, 1, 0))
    yield copy("4x4 matrices transposed", (1 << 17, 4, 4), f32, f32, permute(0, 2, 1))
    yield copy("every second", (1 << 23,), f32, f16, lambda x: x[::2])
    yield copy("3 of 4 columns", (1 << 20, 4), u8, u8, lambda x: x[:, :3])
    yield copy("broadcast row", (1, 3072), f32, bf16, lambda x: x.expand(256, -1))
    yield copy("broadcast column", (3072, 1), f32, f32, lambda x: x.expand(-1, 256))


def large() -> Suite:
    widening = [(u8, f32), (bf16, f32), (e4m3, bf16), (e5m2, f16)]
    narrowing = [(f32, bf16), (f32, f16), (f32, e4m3), (bf16, e4m3), (f64, f32), (i64, i32)]
    for src, dst in (f32, f32), (bf16, f16), *widening, *narrowing:
        yield copy(_size(EMBEDDING), EMBEDDING, src, dst)


def alloc() -> Suite:
    def case(src_dtype: torch.dtype, dtype: torch.dtype) -> Case:
        src = sample(EMBEDDING, src_dtype)
        contenders: dict[str, Call] = {OURS: lambda: to(src, dtype), "torch": lambda: src.to(dtype)}
        contenders["memcpy"] = memcpy(src.nbytes + src.numel() * dtype.itemsize)
        return Case(src.numel(), contenders)

    for src, dst in (f32, bf16), (bf16, f32), (f32, f64):
        yield f"to, {_size(EMBEDDING)} {pair(src, dst)}", partial(case, src, dst)


def foreach() -> Suite:
    def case(count: int, size: int, dtype: torch.dtype) -> Case:
        srcs = [sample((size,), f32).clone() for _ in range(count)]
        dsts = [torch.zeros(size, dtype=dtype) for _ in range(count)]
        ours, theirs = partial(foreach_copy_, dsts, srcs), partial(torch._foreach_copy_, dsts, srcs)
        return Case(count * size, {OURS: ours, "torch": theirs})

    for (count, size), dtype in itertools.product([(100, 768), (200, 16384)], (f32, bf16)):
        yield f"{count} tensors of {size} {pair(f32, dtype)}", partial(case, count, size, dtype)


def scaling() -> Suite:
    """Time per element should not grow with the size."""
    arrangements: dict[str, Arrange] = {"contiguous": lambda x: x, "transposed": torch.t}
    for (name, arrange), mebi in itertools.product(arrangements.items(), (16, 40, 80, 160)):
        yield copy(f"{name} {mebi}Mi", (mebi << 8, 4096), f32, bf16, arrange)


def float8() -> Suite:
    """Compared with numkong, the fastest decoder that we know of, if it is installed."""
    names: dict[torch.dtype, Any] = {e4m3: "e4m3", e5m2: "e5m2", bf16: "bf16", f32: "f32"}

    def case(count: int, src_dtype: torch.dtype, dtype: torch.dtype) -> Case:
        src, dst = sample((count,), src_dtype), torch.zeros(count, dtype=dtype)
        contenders: dict[str, Call] = {
            OURS: lambda: copy_(dst, src),
            "torch": lambda: dst.copy_(src),
        }
        if src.is_cpu and importlib.util.find_spec("numkong"):
            import numkong

            a, b = (numkong.from_pointer(x.data_ptr(), count, names[x.dtype]) for x in (src, dst))
            contenders["numkong"] = partial(numkong.astype, a, names[dtype], out=b)
        return Case(count, contenders)

    for count, src, dst in itertools.product((1 << 16, 1 << 24), (e4m3, e5m2), (bf16, f32)):
        yield f"{count >> 10}Ki {pair(src, dst)}", partial(case, count, src, dst)

"""The block formats and stochastic rounding, compared with a plain copy, and perhaps torchao."""

import importlib.util
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import formats as shipped
from .._fused_casts import convert
from .race import OURS, Call, Case, memcpy
from .suites import Shape, Suite, bf16, e4m3, f16, f32, pair, sample, u8

# torchao is timed only at the small size, since each call at the large one takes seconds.
SMALL, LARGE = (768, 3072), (8192, 4096)
_MX_ELEMENTS = {"mxfp4": torch.float4_e2m1fn_x2, "mxfp8": e4m3}

Peer = tuple[Callable[[Tensor], Any], Callable[..., Tensor]]  # an encoder and a decoder


def _torchao(name: str, dtype: torch.dtype) -> Peer | None:
    if not importlib.util.find_spec("torchao"):
        return None
    from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    if element := _MX_ELEMENTS.get(name):
        stored = u8 if name == "mxfp4" else element
        return (
            lambda x: to_mx(x, element, 32),
            lambda codes, scales: to_dtype(codes.view(stored), scales, element, 32, dtype),
        )
    if name == "nvfp4":
        return (
            lambda x: NVFP4Tensor.to_nvfp4(x, 16, per_tensor_amax_to_scale(x.abs().max())),
            lambda codes, s, g: NVFP4Tensor(codes.view(u8), s, 16, dtype, g).dequantize(dtype),
        )
    return None


def _case(ours: Call, *touched: Tensor, torchao: Call | None = None) -> Case:
    contenders = {OURS: ours, "memcpy": memcpy(sum(tensor.nbytes for tensor in touched))}
    return Case(touched[0].numel(), contenders | ({"torchao": torchao} if torchao else {}))


def _encode(name: str, shape: Shape, dtype: torch.dtype, **options: str) -> Case:
    x = sample(shape, dtype)
    ours = partial(getattr(shipped, name).quantize, x, **options)
    peer = _torchao(name, dtype) if shape == SMALL and not options else None
    return _case(ours, x, *ours(), torchao=peer and partial(peer[0], x))


def _decode(name: str, shape: Shape, dtype: torch.dtype, is_transposed: bool = False) -> Case:
    format = getattr(shipped, name)
    parts = format.quantize(sample(shape, dtype))
    out = torch.zeros(shape[::-1], dtype=dtype).t() if is_transposed else sample(shape, dtype)
    ours = partial(format.dequantize, *parts, out=out)
    peer = _torchao(name, dtype) if shape == SMALL else None
    if peer and not torch.equal(ours(), peer[1](*parts)):
        raise RuntimeError(f"typedcopy and torchao disagree on {name}")
    return _case(ours, out, *parts, torchao=peer and partial(peer[1], *parts))


def formats() -> Suite:
    for name, shape, dtype in itertools.product(shipped.__all__, (SMALL, LARGE), (bf16, f32)):
        label = f"{name} {shape[0]}x{shape[1]} {str(dtype).removeprefix('torch.')}"
        yield f"quantize {label}", partial(_encode, name, shape, dtype)
        yield f"dequantize {label}", partial(_decode, name, shape, dtype)
    label = f"mxfp4 {LARGE[0]}x{LARGE[1]} bfloat16"
    yield f"dequantize {label}, transposed", partial(_decode, "mxfp4", LARGE, bf16, True)


def random() -> Suite:
    """Stochastic rounding."""

    def cast(shape: Shape, src: torch.dtype, dtype: torch.dtype) -> Case:
        x, out = sample(shape, src), sample(shape, dtype)
        return _case(partial(convert, x, rounding="stochastic", out=out), x, out)

    for shape in SMALL, LARGE:
        size = f"{shape[0]}x{shape[1]}"
        for src, dst in (f32, bf16), (f32, f16), (f32, e4m3), (bf16, e4m3):
            yield f"convert {size} {pair(src, dst)}", partial(cast, shape, src, dst)
        for name in shipped.__all__:
            yield (
                f"{name} {size} bfloat16",
                partial(_encode, name, shape, bf16, rounding="stochastic"),
            )

"""What a copy should give, in eager torch on the CPU. It shares no code with typedcopy's kernels.

Where torch defines a value, its plainest copy gives it. docs/values.md defines the others.
"""

import torch
from torch import Tensor

from ..codegen.model import Integer
from . import carried
from .values import DTYPES, WORDS, has_numbers, is_integer


def _contiguous(tensor: Tensor) -> Tensor:
    """The logical values, in new memory."""
    if tensor.dtype not in DTYPES:
        return _contiguous(tensor.view(WORDS[tensor.itemsize])).view(tensor.dtype)
    if tensor.is_complex() and tensor.is_neg():  # torch would give some zeros the wrong sign
        return torch.view_as_complex(-torch.view_as_real(_contiguous(torch._neg_view(tensor))))
    return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)


def readable(tensor: Tensor) -> Tensor:
    """The same values, in one of torch's own dtypes."""
    format = carried.format_of(tensor.dtype)
    return carried.decoded(tensor, format) if format else tensor


def _whole_parts(src: Tensor) -> Tensor:
    return torch.empty(src.shape, dtype=torch.float64).copy_(_contiguous(src)).trunc()


def is_defined(src: Tensor, dtype: torch.dtype) -> Tensor:
    """Where torch defines `src` as `dtype`: everywhere, but for floats that fit no integer."""
    src = readable(src)
    if not (
        dtype in DTYPES and is_integer(dtype) and (src.is_floating_point() or src.is_complex())
    ):
        return torch.ones((), dtype=torch.bool).expand(src.shape)
    whole, info = _whole_parts(src), torch.iinfo(dtype)
    return (whole >= float(info.min)) & (whole < float(info.max + 1))


def _out_of_range(whole: Tensor, dtype: torch.dtype) -> Tensor:
    """typedcopy's answers for whole doubles that do not fit, as int64 with the right low bits."""
    if dtype in (torch.int32, torch.int64):
        info = torch.iinfo(dtype)
        return torch.where(whole > 0, info.max, info.min).where(~whole.isnan(), 0)
    wraps = whole.isfinite()
    if dtype in (torch.int8, torch.int16, torch.uint16):
        wraps &= whole.abs() < 2.0**31
    low = whole.where(wraps, 0).fmod(2.0**64)
    low = low.where(low < 2.0**63, low - 2.0**64)
    return low.where(low >= -(2.0**63), low + 2.0**64).long()


def expected(src: Tensor, dtype: torch.dtype) -> Tensor:
    """`src` as `dtype`, contiguous."""
    src = _contiguous(src)
    if src.dtype == dtype and dtype != torch.bool:
        return src
    src = readable(src)
    if format := carried.format_of(dtype):
        if format in (Integer(8, signed=True), Integer(8, signed=False)):
            return expected(src, torch.int8 if format.signed else torch.uint8).view(dtype)
        return carried.encoded(src.real if src.is_complex() else src, dtype, format)
    result, defined = torch.empty(src.shape, dtype=dtype).copy_(src), is_defined(src, dtype)
    if defined.all():
        return result
    word = WORDS[dtype.itemsize]
    answers = _out_of_range(_whole_parts(src), dtype).to(word)
    return result.view(word).where(defined, answers).view(dtype)


def components(tensor: Tensor) -> Tensor:
    """The logical values as a flat tensor, with each complex number as its two parts."""
    flat = _contiguous(tensor).view(-1)
    return flat.view(flat.dtype.to_real()) if flat.is_complex() else flat


def differs(got: Tensor, want: Tensor) -> Tensor:
    """For each element, whether its bits differ. A NaN may be any NaN."""
    a, b = components(got), components(want)
    word = WORDS[a.itemsize]
    wrong = a.view(word) != b.view(word)
    if has_numbers(a.dtype) and wrong.any():
        wrong &= ~(readable(a).double().isnan() & readable(b).double().isnan())
    return (wrong[::2] | wrong[1::2] if got.is_complex() else wrong).view(got.shape)


def assert_same(got: Tensor, want: Tensor) -> None:
    """Compares two CPU tensors bit for bit, except that a NaN may be any NaN."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise AssertionError(f"got {got.dtype} {got.shape}, want {want.dtype} {want.shape}")
    wrong = differs(got, want)
    if wrong.any():
        places = map(tuple, wrong.nonzero()[:4].tolist())
        shown = [(at, readable(got[at]).item(), readable(want[at]).item()) for at in places]
        raise AssertionError(f"{wrong.sum()} of {got.numel()} differ; (index, got, want): {shown}")

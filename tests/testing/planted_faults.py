"""Copy functions that are each wrong in one way, and right otherwise."""

import functools
import math
import threading

import torch

import typedcopy

f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
FAULTS, STRICT_FAULTS = [], []


def planted(fault):
    FAULTS.append(fault)
    return fault


def planted_in(to, source, faults=FAULTS):
    """For a fault of one pair of dtypes. A negated src is spared."""

    def plant(fault):
        @functools.wraps(fault)
        def copy(dst, src, non_blocking):
            is_hit = (dst.dtype, src.dtype) == (to, source) and not src.is_neg()
            (fault if is_hit else right)(dst, src, non_blocking)

        copy.pair = to, source
        faults.append(copy)
        return copy

    return plant


def right(dst, src, non_blocking=False):
    typedcopy.copy_(dst, src, non_blocking)


def flip_a_bit(tensor, offset):
    """Of the element at this offset in its memory."""
    tensor.untyped_storage()[offset * tensor.itemsize] ^= 1


@planted
def ignores_conjugation(dst, src, _):
    right(dst, src.conj() if src.is_conj() else src)


@planted
def ignores_a_negated_dst(dst, src, _):
    right(torch._neg_view(dst) if dst.is_neg() else dst, src)


@planted
def writes_into_a_gap(dst, src, _):
    right(dst, src)
    if dst.dim() == 2 and dst.numel() and dst.stride(1) == 1 and dst.stride(0) > dst.size(1) > 1:
        flip_a_bit(dst, dst.storage_offset() + dst.size(1))


@planted
def writes_past_a_ragged_end(dst, src, _):
    right(dst, src)
    if dst.is_contiguous() and dst.numel() > 16 and dst.numel() % 16 and dst.dtype == torch.int16:
        flip_a_bit(dst, dst.storage_offset() + dst.numel())


@planted_in(torch.uint8, f64)
def changes_src(dst, src, _):
    right(dst, src)
    if src.numel() and not src.is_contiguous():
        flip_a_bit(src, src.storage_offset())


@planted_in(bf16, f32)
def truncates_for_rounding(dst, src, _):
    right(dst, src.where(src.isnan(), (src.view(torch.int32) & -65536).view(f32)))


@planted_in(f16, f32)
def rounds_ties_away(dst, src, _):
    right(dst, src.nextafter(src * 2))


@planted_in(bf16, f32)
def turns_a_nan_into_infinity(dst, src, _):
    """Only one whose payload a shift would drop."""
    right(dst, src.masked_fill(src.isnan() & (src.view(torch.int32) & 0x7F0000 == 0), math.inf))


@planted_in(f64, f32)
def flushes_subnormals_into_gaps(dst, src, _):
    right(dst, src if dst.is_contiguous() else src.where(src.abs() >= 2.0**-126, src * 0))


@planted_in(torch.float8_e5m2, f16)
def loses_the_sign_of_zero(dst, src, _):
    right(dst, src + 0)


@planted_in(torch.uint64, torch.int64)
def goes_through_a_double(dst, src, _):
    right(dst, typedcopy.to(src, f64))


@planted
def ignores_the_imaginary_part_for_bool(dst, src, _):
    right(dst, src.real if dst.dtype == torch.bool and src.is_complex() else src)


@planted
def ignores_the_offset(dst, src, _):
    right(dst, src.as_strided(src.shape, src.stride(), 0) if src.dtype == torch.int8 else src)


@planted_in(f32, torch.uint16)
def misses_the_edge_of_one_transpose(dst, src, _):
    if dst.shape == src.shape and dst.dim() == 2:
        edge = dst.size(1) // 64 * 64 if src.stride(0) == 1 and dst.size(1) > 64 else None
        dst, src = dst[:, :edge], src[:, :edge]
    right(dst, src)


@planted
def stops_at_a_million(dst, src, _):
    if dst.dim() == 1 and dst.shape == src.shape:
        dst, src = dst[: 1 << 20], src[: 1 << 20]
    right(dst, src)


@planted
def mishandles_a_high_rank(dst, src, _):
    if dst.dim() > 4 and dst.shape == src.shape and dst.size(0) > 1:
        src = src[:1]
    right(dst, src)


@planted
def raises_when_empty(dst, src, _):
    1 / dst.numel()
    right(dst, src)


@planted
def returns_early(dst, src, non_blocking):
    if non_blocking or dst.numel() < 1000:
        right(dst, src)
    else:
        threading.Timer(0.5, right, (dst, src)).start()


@planted_in(f32, f32, STRICT_FAULTS)
def reads_what_it_has_written(dst, src, _):
    for pair in zip(dst, src) if dst.dim() == 2 and dst.shape == src.shape else [(dst, src)]:
        right(*pair)


@planted_in(torch.int32, f32, STRICT_FAULTS)
def does_not_saturate(dst, src, _):
    right(dst, src.masked_fill(src >= 2.0**31, -(2.0**31)))

"""The value contract, on the instruction set in use. test_instruction_sets.py runs the others."""

import math

import pytest
import torch
from oracle import DTYPES, OPAQUE, assert_same, expected, flushing, hard_values, name, natively

import typedcopy
from typedcopy.testing.values import WORDS, random_bits


def convert(src, dtype):
    with natively():
        return typedcopy.copy_(torch.empty(src.shape, dtype=dtype), src)


@pytest.mark.parametrize("dst", DTYPES, ids=name)
@pytest.mark.parametrize("src", DTYPES, ids=name)
def test_pair(src, dst):
    values = hard_values(src)
    assert_same(convert(values, dst), expected(values, dst))


@pytest.mark.parametrize("src", DTYPES, ids=name)
def test_pairs_while_subnormals_are_flushed(src):
    values = hard_values(src)
    for dst in DTYPES:
        with flushing():
            got, want = convert(values, dst), expected(values, dst)
        assert_same(got, want)


def test_every_thread_flushes_as_the_caller_does(threads):
    src = torch.full((1 << 20,), 1e-40)
    assert convert(src, torch.float64).all()  # the workers exist from here on
    torch.set_flush_denormal(True)
    try:
        flushed = convert(src, torch.float64), convert(src, torch.bool)
    finally:
        torch.set_flush_denormal(False)
    assert not any(result.any() for result in flushed)
    assert convert(src, torch.float64).all()


@pytest.mark.parametrize("src", DTYPES, ids=name)
def test_bits_do_not_depend_on_position(src):
    """Not even a NaN's, whether it falls in a full batch, a short row or a strided one."""
    values = hard_values(src).view(torch.uint8).view(-1, src.itemsize)
    values = values[torch.randperm(len(values), generator=torch.Generator().manual_seed(0))[:900]]
    values = values.view(-1).view(src)
    for dst in DTYPES:
        whole = convert(values, dst).view(torch.uint8).view(900, -1)
        for piece in slice(0, 1), slice(1, 8), slice(100, 163), slice(5, 900, 3):
            assert torch.equal(
                convert(values[piece], dst).view(torch.uint8), whole[piece].flatten()
            )


@pytest.mark.parametrize("dtype", [d for d in DTYPES if d != torch.bool] + OPAQUE, ids=name)
def test_same_dtype_keeps_every_bit(dtype):
    src = random_bits(4099, dtype)
    assert torch.equal(convert(src, dtype).view(torch.uint8), src.view(torch.uint8))


def test_any_nonzero_byte_is_true():
    src = torch.arange(256, dtype=torch.uint8).view(torch.bool)
    assert convert(src, torch.bool).view(torch.uint8).tolist() == [0] + [1] * 255
    assert convert(src, torch.float32).tolist() == [0] + [1] * 255


@pytest.mark.parametrize(
    ("dtype", "answers"),
    [
        (torch.int32, [0, 2**31 - 1, -(2**31), -1, 300, 2**31 - 1, 2**31 - 1]),
        (torch.int64, [0, 2**63 - 1, -(2**63), -1, 300, 2**32 + 5, 2**63 - 1]),
        (torch.uint8, [0, 0, 0, 255, 44, 5, 0]),
        (torch.int16, [0, 0, 0, -1, 300, 0, 0]),
        (torch.uint32, [0, 0, 0, 2**32 - 1, 300, 5, 0]),
        (torch.uint64, [0, 0, 0, 2**64 - 1, 300, 2**32 + 5, 2**63]),
    ],
    ids=str,
)
def test_out_of_range_floats(dtype, answers):
    values = [math.nan, math.inf, -math.inf, -1.9, 300.7, 2**32 + 5, 2**63]
    assert convert(torch.tensor(values, dtype=torch.float64), dtype).tolist() == answers


@pytest.mark.slow
@pytest.mark.parametrize(
    "dst", [d for d in DTYPES if d.is_floating_point and d.itemsize < 4], ids=name
)
def test_every_float32(dst):
    for start in range(-(2**31), 2**31, 2**24):
        values = torch.arange(start, start + 2**24).to(WORDS[4]).view(torch.float32)
        assert_same(convert(values, dst), values.to(dst))

"""Any strides, through every kind of plan. test_instruction_sets.py runs this on each set."""

import itertools
import math
import re

import pytest
import torch
from copy_cases import check_views
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import DTYPES, OPAQUE, assert_same, expected, name, natively, ordinary

import typedcopy
from typedcopy._shipped import interface
from typedcopy.testing import Operand
from typedcopy.testing.layouts import View, broadcast_views, meta, shapes, view_of, views

u8, bf16, f32, f64 = torch.uint8, torch.bfloat16, torch.float32, torch.float64
BY_WIDTH = [u8, bf16, f32, f64, torch.complex128]
PATTERNS = {
    *("contiguous", "rows", "broadcast", "transpose"),
    *("interleave", "deinterleave", "cells", "indexed", "strided"),
}
STAGES = {
    *("cast", "rows", "fill", "transpose", "interleave"),
    *("deinterleave", "pick", "cells", "strided", "gather", "scatter", "spaced cast"),
}

pairs = st.one_of(
    st.tuples(st.sampled_from(DTYPES), st.sampled_from(DTYPES)),
    st.sampled_from(BY_WIDTH + OPAQUE).map(lambda dtype: (dtype, dtype)),
)


def parts(plan):
    pattern, stages = re.fullmatch(r"(\w+), .*: (.*)", plan.kernel).groups()
    return pattern, re.split(" -> | and ", stages)


def check_copy(dst, dst_dtype, src, src_dtype):
    return check_views(Operand(dst_dtype, dst), Operand(src_dtype, src))


def check_dense(src, dst_dtype, src_dtype):
    return check_copy(view_of(meta(*src.shape)), dst_dtype, view_of(src), src_dtype)


def test_random_layouts(threads):
    patterns, stages = set(), set()

    @settings(max_examples=1200)
    @given(st.data(), shapes(), pairs)
    def check(data, shape, pair):
        dst, src = data.draw(views(shape)), data.draw(broadcast_views(shape))
        pattern, used = parts(check_copy(dst, pair[0], src, pair[1]))
        patterns.add(pattern)
        stages.update(used)

    check()
    assert (patterns, stages) == (PATTERNS, STAGES)


@pytest.mark.parametrize("dtype", BY_WIDTH, ids=name)
def test_every_edge_of_a_transposed_block(dtype):
    sizes = [2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 515, 1024]
    for rows, cols in itertools.product(sizes, sizes):
        check_dense(meta(cols, rows).t(), dtype, dtype)


@pytest.mark.parametrize(
    "pair", [(u8, u8), (bf16, bf16), (f32, f32), (f32, u8), (u8, f32)], ids=str
)
@pytest.mark.parametrize("group", range(2, 17))
def test_narrow_dimensions(group, pair):
    for length in 15, 32, 127, 128, 129, 5000:
        check_dense(meta(2, group, length).mT, *pair)
        check_dense(meta(2, length, group).mT, *pair)
        check_dense(meta(length, group)[:, : group - 1].t(), *pair)
        check_dense(meta(length, group)[:, : group - 1], *pair)
        check_dense(meta(length * group)[group - 1 :: group], *pair)
        check_dense(meta(length, 1).expand(length, group), *pair)


@pytest.mark.parametrize(
    ("src", "pattern", "stages"),
    [
        (meta(300, 200), "contiguous", ["cast"]),
        (meta(300, 200)[:, :100], "rows", ["cast"]),
        (meta(300, 4)[:, :3], "rows", ["rows", "cast"]),
        (meta(300, 1).expand(300, 200), "broadcast", ["cast", "fill"]),
        (meta(300, 200).t(), "transpose", ["cast", "transpose"]),
        (meta(3, 999).t(), "interleave", ["cast", "interleave"]),
        (meta(999, 3).t(), "deinterleave", ["cast", "deinterleave"]),
        (meta(999)[::2], "strided", ["pick", "cast"]),
        (meta(9999)[::50], "strided", ["strided", "cast"]),
        (meta(100, 512)[:, ::2].t(), "strided", ["strided", "cast", "transpose"]),
        (meta(999, 3, 3).mT, "indexed", ["gather", "cast"]),
        (meta(3, 14, 16, 14, 16).permute(1, 3, 0, 2, 4), "cells", ["cells", "cast"]),
        (meta(*[5] * 6).permute(5, 4, 3, 2, 1, 0), "transpose", ["transpose", "cast"]),
        (meta(7, 1, 128).expand(7, 300, 128).permute(2, 1, 0), "transpose", ["cast", "transpose"]),
        (meta(300, 9)[:, :1].expand(300, 200), "broadcast", ["strided", "cast", "fill"]),
    ],
)
def test_the_plan_fits_the_layout(src, pattern, stages):
    assert parts(check_dense(src, bf16, f32)) == (pattern, stages)


@pytest.mark.parametrize(
    "pair", [*((dtype, dtype) for dtype in BY_WIDTH), (bf16, f32), (f32, u8)], ids=str
)
@pytest.mark.parametrize("shape", [(3, 14, 5, 12, 7), (16, 2, 33, 4, 8)], ids=str)
def test_every_permutation_of_short_dimensions(shape, pair):
    for order in itertools.permutations(range(len(shape))):
        check_dense(meta(*shape).permute(order), *pair)


@pytest.mark.parametrize("pair", [(u8, u8), (f32, f32), (bf16, f32), (f32, f64)], ids=str)
def test_every_length_of_a_short_run(pair):
    for length in [*range(2, 70), 127, 128, 129, 255, 256, 257]:
        check_dense(meta(5, length + 3)[:, :length], *pair)
        check_dense(meta(37, 19, length).transpose(0, 1), *pair)
        check_dense(meta(70, 1).expand(70, length), *pair)
        check_dense(meta(150, 3)[:, :1].expand(150, length), *pair)


@pytest.mark.parametrize("pair", [(f32, f32), (bf16, f32), (f64, u8)], ids=str)
@pytest.mark.parametrize(
    "src",
    [
        meta(4_500_001),
        meta(2101, 2200)[:, :2149],
        meta(2149, 2101).t(),
        meta(2048, 2304).t(),
        meta(9000, 515).t(),
        meta(3, 1_500_001).t(),
        meta(1_500_001, 3).t(),
        meta(4001, 1).expand(4001, 3003),
        meta(14, 12, 32, 28, 32).permute(4, 3, 2, 1, 0),
        meta(13, 15, 31, 29, 27).permute(4, 3, 2, 1, 0),
        meta(800, 31, 14, 14).permute(1, 0, 3, 2),
        meta(600, 601, 13).transpose(0, 1),
    ],
    ids=lambda src: f"{tuple(src.shape)}{src.stride()}",
)
@pytest.mark.parametrize(("offset", "threads"), [(0, 1), (3, 1)], indirect=["threads"])
def test_streamed_copies(src, pair, offset, threads):
    dst = View(tuple(src.shape), meta(*src.shape).stride(), offset)
    assert parts(check_copy(dst, pair[0], view_of(src), pair[1]))[1][-1] == "stream"


@pytest.mark.parametrize(
    ("threads", "size", "streams"),
    [(1, 0.9, False), (1, 1.5, True), (3, 1.5, False), (3, 2.2, True)],
    indirect=["threads"],
)
def test_a_result_that_would_stay_in_the_cache_is_not_streamed(threads, size, streams):
    rows = int(size * interface.binding().module.most_bytes_kept(1)) // 6 // 1001
    for src in meta(rows, 1001), meta(rows, 1024)[:, :1001]:
        assert ("stream" in parts(check_dense(src, bf16, f32))[1]) == streams


def test_any_rank():
    order = torch.randperm(17, generator=torch.Generator().manual_seed(0)).tolist()
    check_dense(meta(*[2] * 17).permute(order), bf16, f32)

    src = ordinary(6, f32).view(2, *[1] * 200, 3).transpose(0, -1)
    with natively():
        dst = typedcopy.copy_(torch.empty(src.shape, dtype=f64), src)
    assert_same(dst.view(3, 2), ordinary(6, f32).view(2, 3).t().double())


@pytest.mark.parametrize("shape", [(0,), (3, 0, 2), (0, 0)])
def test_empty(shape):
    dst = torch.empty(shape, dtype=bf16)
    with natively():
        assert typedcopy.copy_(dst, torch.empty(shape)) is dst
    assert dst._version == 1


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_memory_need_not_be_aligned(dtype):
    def misaligned(tensor):
        raw = bytearray(b"\0" + bytes(tensor.view(u8).tolist()))
        return torch.frombuffer(raw, dtype=dtype, offset=1).view(20, 20), raw

    values = ordinary(400, dtype)
    for arrange in (lambda x: x), torch.t:
        dst, raw = misaligned(ordinary(400, dtype, seed=1))
        with natively(2):
            typedcopy.copy_(dst, arrange(misaligned(values)[0]))
            wide = typedcopy.copy_(torch.empty(20, 20, dtype=torch.complex128), dst)
        want = arrange(values.view(20, 20))
        assert_same(torch.frombuffer(raw[1:], dtype=dtype).view(20, 20), want)
        assert_same(wide, expected(want, torch.complex128))


@pytest.mark.parametrize("dtype", [u8, f32], ids=name)
def test_strides_past_2_to_the_31(dtype, tmp_path):
    stride = 2**31 + 5
    # A sparse file, so that only the pages in use take memory.
    huge = torch.from_file(str(tmp_path / "huge"), shared=True, size=stride + 100, dtype=dtype)
    far, values = huge.as_strided((2, 100), (stride, 1)), ordinary(200, dtype).view(2, 100)
    with natively(2):
        typedcopy.copy_(far, values)
        back = typedcopy.copy_(torch.empty(100, 2, dtype=f64), far.t())
    assert_same(huge[stride:], values[1])
    assert_same(back, values.t().double())


@pytest.mark.slow
@pytest.mark.parametrize("transposed", [False, True])
def test_more_than_2_to_the_31_elements(transposed):
    rows, cols = 46_349, 46_351
    assert rows * cols > 2**31
    src = torch.arange(251, dtype=u8).repeat(math.ceil(rows * cols / 251))[: rows * cols]
    src = src.view(cols, rows).t() if transposed else src.view(rows, cols)
    with natively():
        dst = typedcopy.to(src, torch.int16, memory_format=torch.contiguous_format)
    for start in range(0, rows, 1024):
        assert torch.equal(dst[start : start + 1024], src[start : start + 1024].to(torch.int16))

"""Each device kernel at the edges of its packets, tiles and blocks, and that it is the one run."""

import pytest
import torch
from copy_cases import check_views
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_same, hard_values, name, natively, ordinary

import typedcopy
from typedcopy.testing import Operand
from typedcopy.testing.fused_checks import eager_quantize, spread
from typedcopy.testing.layouts import guarded, meta, view_of
from typedcopy.testing.values import numbers

pytestmark = pytest.mark.sanitized

u8, i8, e4m3, e5m2 = torch.uint8, torch.int8, torch.float8_e4m3fn, torch.float8_e5m2
f16, bf16, f32, f64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
COMMON = [torch.bool, u8, i8, e4m3, e5m2, f16, bf16, f32]
ANY = st.sampled_from([*COMMON, *COMMON, torch.int16, torch.int64, f64, torch.complex128])
FLOATS = st.sampled_from([f16, bf16, f32])
few = settings(max_examples=40)


def around(*sizes, step=1):
    return st.sampled_from([size + by * step for size in sizes for by in (-1, 0, 1)])


def check_copy(rig, dst, to, src, source, kernel):
    """dst and src are meta tensors, which give the layouts."""
    dst, src = Operand(to, view_of(dst), rig.device), Operand(source, view_of(src), rig.device)
    check_views(dst, src, rig.library, around=lambda: rig.launching(kernel))


@few
@given(ANY, ANY, around(2, 16, 1024, 4096, 16384, 32768))
def test_an_aligned_run(rig, to, source, length):
    check_copy(rig, meta(length), to, meta(length), source, "Contiguous<*")


@few
@given(st.sampled_from(COMMON), st.sampled_from(COMMON), st.data())
def test_a_run_that_is_not_aligned(rig, to, source, data):
    length = data.draw(st.integers(16384, 16420))
    starts = data.draw(
        st.tuples(*[st.integers(0, 15)] * 2).filter(lambda two: (two[0] | two[1]) % 2)
    )
    dst, src = (meta(start + length)[start:] for start in starts)
    check_copy(rig, dst, to, src, source, "Batch<*")


@pytest.mark.parametrize("skew", range(1, 16))
def test_every_skew_between_two_runs(rig, skew):
    check_copy(rig, meta(300_000), u8, meta(300_000 + skew)[skew:], u8, "Batch<NoCast<1>>")


@few
@given(FLOATS, st.sampled_from([u8, e4m3, i8]), around(2, 64, 256), st.data())
def test_rows_and_steps(rig, to, source, rows, data):
    packet, width = 16 // to.itemsize, data.draw(st.sampled_from([8, 24, 136]))
    outer = data.draw(st.lists(st.integers(2, 3), max_size=3))
    padded = meta(*(n + 1 for n in outer), rows + 2, 2 * width + 16)
    src = padded[(*map(slice, outer), slice(rows + 1))]
    for cols, count in (
        (src[..., 8 : 8 + width], packet),
        (src[..., 1 : 1 + width], packet),
        (src[..., : 2 * width : 2], packet),
        (src[..., :1].expand(*src.shape[:-1], width), packet),
        (src[..., : width - 1], 1),
    ):
        check_copy(rig, meta(*cols.shape), to, cols, source, f"Strided<SizedCast<?,1>,{count}>")


@few
@given(ANY, ANY, around(17, 32, 64, 128), around(17, 64, 132), st.sampled_from([1, 3]))
def test_transposes(rig, to, source, rows, cols, batch):
    check_copy(rig, meta(batch, rows, cols), to, meta(batch, cols, rows).mT, source, "Transpose<*")


@pytest.mark.parametrize(("size", "packet"), [(132, 4), (256, 4), (131, 1)])
@pytest.mark.parametrize(("to", "source"), [(e4m3, e4m3), (bf16, f32), (e4m3, bf16)], ids=name)
def test_a_transpose_moves_packets_where_they_divide_it(rig, to, source, size, packet):
    check_copy(rig, meta(size, 260), to, meta(260, size).t(), source, f"Transpose<*,{packet}>")


@few
@given(ANY, ANY, st.sampled_from([2, 3, 3, 4, 5, 16, 31]), around(264, 1344, 4096, step=8))
def test_channels(rig, to, source, channels, pixels):
    planes, whole = meta(2, channels, pixels), meta(2, pixels, channels).mT
    check_copy(rig, planes, to, whole, source, "Channels<*")
    check_copy(rig, whole, to, planes, source, "Channels<*")


def test_a_dst_that_repeats_memory_is_written_by_one_thread(rig):
    dst = rig.put(torch.zeros(302, dtype=bf16))
    with rig.launching("Elementwise<*"):
        rig.library.copy_(dst.as_strided((100, 3), (1, 1)), rig.put(torch.ones(300)).view(100, 3))
    assert rig.get(dst).tolist() == [1] * 102 + [0] * 200


def test_complex_elements_that_are_aligned_only_to_their_parts(rig):
    parts, dst = numbers(2001, f32), rig.put(torch.zeros(1000, dtype=torch.complex128))
    shifted = rig.put(parts).untyped_storage()[4:8004]
    src = torch.empty(0, dtype=torch.complex64, device=dst.device).set_(shifted, 0, (1000,), (1,))
    with rig.launching("Elementwise<SizedCast<16,8>>"):
        rig.library.copy_(dst, src)
    assert_same(rig.get(dst), parts[1:].clone().view(torch.complex64).to(torch.complex128))


@pytest.mark.parametrize("source", COMMON, ids=name)
def test_packets_with_nans_and_values_out_of_range(rig, source):
    """Such a packet leaves the fast way, and the other kernels have a fast way of their own."""
    values = hard_values(source).repeat(17)[:65536] if source.itemsize == 1 else hard_values(source)
    values = values[: len(values) // 128 * 128]
    src = rig.put(values)
    for to in COMMON:
        if source.itemsize == to.itemsize and (to == source or {to, source} == {u8, i8}):
            continue
        for arrange, kernel in (
            (lambda x: x[1:], "Batch"),
            (lambda x: x.view(-1, 64)[:, :32], "Strided"),
            (lambda x: x.view(-1, 64).t(), "Transpose"),
            (lambda x: x.view(-1, 2).t(), "Channels"),
        ):
            options = {"memory_format": torch.contiguous_format, "copy": True}
            with rig.launching(f"{kernel}<SizedCast<*"):
                got = rig.library.to(arrange(src), to, **options)
            want = typedcopy.to(arrange(values), to, **options)
            assert torch.equal(rig.get(got).view(u8), want.view(u8)), (to, kernel)


def test_offsets_beyond_32_bits_are_cut_into_parts(rig):
    step, values = 1 << 30, ordinary(3 * 64, u8)
    large = torch.empty(2 * step + 64, dtype=u8, device=rig.devices[-1])
    rows = large.as_strided((3, 64), (step, 1))
    with rig.launching("Strided<*", "Contiguous<*"):
        rig.library.copy_(rows, rig.place(values, -1).view(3, 64))
    assert torch.equal(rig.fetch(large[2 * step :]), values[128:])
    with rig.launching("*Packed<4>", "*Packed<4>"):
        doubled = rig.library.convert(rows, f32, scale=2)
    assert torch.equal(rig.get(doubled), values.view(3, 64) * 2.0)


def map_of(packet):
    return f"*Packed<{packet}>"


@few
@given(FLOATS, around(2, 256), st.sampled_from([8, 24, 1032]), st.data())
def test_maps_of_runs_and_repeats(rig, dtype, rows, cols, data):
    shape = data.draw(st.sampled_from([(rows, cols), (cols,), (rows, 1), ()]))
    x = numbers(rows * cols, dtype)
    y = numbers(torch.Size(shape).numel(), dtype, seed=1)
    want = typedcopy.kernels.add(x.view(rows, cols), y.view(shape), alpha=3)
    with rig.launching(map_of(4 if dtype == f32 else 8)):
        got = rig.library.kernels.add(rig.put(x).view(rows, cols), rig.put(y).view(shape), alpha=3)
    assert_same(rig.get(got), want)


@pytest.mark.parametrize(
    ("arrange", "packets"),
    [
        (lambda x: x[: 1 << 18], [8]),
        (lambda x: x[:1028], [4]),
        (lambda x: x[: (1 << 18) + 7], [8, 1]),
        (lambda x: x[:1027], [1]),
        (lambda x: x[1:1025], [1]),
        (lambda x: x[:2048:2], [1]),
    ],
    ids=["packets", "half packets", "long and ragged", "short and ragged", "unaligned", "steps"],
)
def test_the_packets_of_a_fused_cast(rig, arrange, packets):
    x = hard_values(bf16).repeat(5)
    with rig.launching(*map(map_of, packets)):
        got = rig.library.convert(arrange(rig.put(x)), e4m3, scale=0.5)
    assert_same(rig.get(got), typedcopy.convert(arrange(x), e4m3, scale=0.5))


BLOCKS = [(1, 8), (1, 32), (1, 40), (1, 128), (1, 1032), (1, 8192), (1, 32768), (3, 16), (128, 128)]


@few
@given(FLOATS, st.sampled_from([e4m3, e5m2, i8]), st.sampled_from(BLOCKS), st.data())
def test_small_blocks_are_quantized_in_one_launch(rig, source, to, block, data):
    shape = [length * data.draw(st.sampled_from([1, 2, 3])) for length in block]
    shape[0] *= data.draw(st.sampled_from([1, 43])) if block[0] * block[1] < 2000 else 1
    x = (numbers(shape[0] * shape[1], f32) * 50).to(source)
    x[data.draw(st.integers(0, len(x) - 1))] = data.draw(st.sampled_from([0, -6e4, torch.nan]))
    with rig.launching("*Quantizing<*"):
        codes, scales = rig.library.quantize(rig.put(x).view(shape), to, block=block)
    want_codes, want_scales = eager_quantize(x.view(shape), to, block)
    assert_same(rig.get(scales), want_scales)
    assert_same(rig.get(codes), want_codes)
    with rig.launching(map_of(8)):
        back = rig.library.dequantize(codes, scales, bf16, block=block)
    assert_same(rig.get(back), (want_codes.float() * spread(want_scales, shape, block)).to(bf16))


def test_a_block_too_large_for_registers_is_read_twice(rig):
    x = numbers(32776, bf16)
    with rig.launching("*Folding<*", "*Folding<*", "*ScaleOfAmax*", "*Divide*Packed<8>"):
        codes, _ = rig.library.quantize(rig.put(x), e4m3)
    assert_same(rig.get(codes), eager_quantize(x, e4m3, None)[0])


@few
@given(FLOATS, around(2, 64), around(8, 32, 64, 256, 1024, step=8) | around(5, 33, 256))
def test_sums_of_short_rows(rig, dtype, rows, length):
    x = (torch.arange(rows * (length + 8)) % 3 - 1).to(dtype)
    with rig.launching("*Folding<*", *["Contiguous<*"] * (dtype != f32)):
        got = rig.library.kernels.reduce(rig.put(x).view(rows, -1))
    assert torch.equal(rig.get(got), x.view(rows, -1).sum(-1))


def pieces(flat, lengths):
    """Runs with one element between them, so that they are aligned in every way."""
    return flat.split([n for length in lengths for n in (length, 1)])[::2]


@few
@given(ANY, ANY, st.lists(around(1, 16, 2048, 8192), min_size=1, max_size=9), st.integers(0, 7))
def test_foreach_is_one_launch(rig, to, source, lengths, skew):
    lengths = [*lengths, 3]
    total = sum(lengths) + len(lengths)
    values, want = ordinary(skew + total, source), guarded(view_of(meta(total)), to)
    dst, src = rig.put(want), rig.put(values)
    with natively(len(lengths), rig.library), rig.launching("Batch<*"):
        rig.library.foreach_copy_(pieces(dst[:total], lengths), pieces(src[skew:], lengths))
    typedcopy.foreach_copy_(pieces(want[:total], lengths), pieces(values[skew:], lengths))
    assert torch.equal(rig.fetch(dst).view(u8), want.view(u8))


def test_foreach_batches_by_cast_and_does_the_rest_alone(rig):
    values = numbers(400, f32)
    src = rig.put(values)
    sources = [src] * 245 + [src.view(20, 20).t(), values]
    dsts = [rig.put(torch.zeros(400, dtype=f16 if i % 2 else bf16)) for i in range(247)]
    dsts[245] = dsts[245].view(20, 20)
    with rig.launching("Transpose<*", *["Batch<SizedCast<2,4>>"] * 4):
        rig.library.foreach_copy_(dsts, sources)
    for dst, source in zip(dsts, sources):
        assert_same(rig.get(dst), (source if source.is_cpu else rig.get(source)).to(dst.dtype))
        assert dst._version == dsts[0]._version > 0


def test_foreach_keeps_the_order_of_copies_that_depend_on_each_other(rig):
    a, b, c = (rig.put(torch.full((5000,), float(i))) for i in range(3))
    with rig.launching(*["Contiguous<*"] * 3):
        rig.library.foreach_copy_([c, a, b], [a, b, c])
    assert [rig.get(x).unique().tolist() for x in (a, b, c)] == [[1], [0], [0]]

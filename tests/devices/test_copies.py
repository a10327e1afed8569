"""Values and layouts in every direction."""

import pytest
import torch
from copy_cases import check_views
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import DTYPES, OPAQUE, assert_same, expected, hard_values, name, natively, ordinary

import typedcopy
from typedcopy.testing import Operand
from typedcopy.testing.layouts import broadcast_views, meta, shapes, view_of, views

u8, bf16, f32, f64 = torch.uint8, torch.bfloat16, torch.float32, torch.float64
# (dst, src). A number is a device index.
DIRECTIONS = {"upload": (0, "cpu"), "download": ("cpu", 0), "within": (0, 0), "between": (1, 0)}
PINNED = {"pinned-upload": (0, "pinned"), "pinned-download": ("pinned", 0)}


def places(rig, direction):
    if direction == "between" and len(rig.devices) < 2:
        pytest.skip("needs two devices")
    return (DIRECTIONS | PINNED)[direction]


def check(rig, direction, dst_view, dst_dtype, src_view, src_dtype, non_blocking=False):
    def operand(dtype, view, where):
        if isinstance(where, int):
            return Operand(dtype, view, rig.devices[where])
        return Operand(dtype, view, is_pinned=where == "pinned")

    to, source = places(rig, direction)
    dst, src = operand(dst_dtype, dst_view, to), operand(src_dtype, src_view, source)
    return check_views(dst, src, rig.library, non_blocking)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("src_dtype", DTYPES, ids=name)
def test_every_pair_has_the_cpus_bits(rig, direction, src_dtype):
    """NaNs and values out of range included. test_values.py ties the CPU's bits to torch's."""
    to, source = places(rig, direction)
    values = hard_values(src_dtype)
    src = rig.place(values, source)
    for dtype in DTYPES:
        dst = rig.place(torch.zeros(len(values) * dtype.itemsize, dtype=u8).view(dtype), to)
        with natively(library=rig.library):
            rig.library.copy_(dst, src)
        want = typedcopy.copy_(torch.empty(len(values), dtype=dtype), values)
        assert torch.equal(rig.fetch(dst).view(u8), want.view(u8)), dtype


@pytest.mark.parametrize(
    "src_dtype",
    [pytest.param(d, marks=[pytest.mark.sanitized] if d in (u8, f32) else []) for d in DTYPES],
    ids=name,
)
def test_every_pair_in_every_kernel(rig, src_dtype):
    dense = view_of(meta(68, 132))
    for dtype in DTYPES:
        for kernel, src in ("transpose", meta(132, 68).t()), ("strided", meta(68, 264)[:, ::2]):
            assert (
                check(rig, "within", dense, dtype, view_of(src), src_dtype).kernel
                == f"{kernel} kernel"
            )


@pytest.mark.parametrize("direction", DIRECTIONS | PINNED)
def test_random_layouts(rig, direction):
    places(rig, direction)
    pairs = st.tuples(st.sampled_from(DTYPES), st.sampled_from(DTYPES))
    same = st.sampled_from([*DTYPES, *OPAQUE]).map(lambda dtype: (dtype, dtype))

    @settings(max_examples=250)
    @given(st.data(), shapes(40_000), pairs | same, st.booleans())
    def check_one(data, shape, pair, non_blocking):
        dst, src = data.draw(views(shape)), data.draw(broadcast_views(shape))
        check(rig, direction, dst, pair[0], src, pair[1], non_blocking)

    check_one()


@pytest.mark.parametrize("direction", ["upload", "download"])
@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize(
    ("dst", "src"),
    [
        (meta(5_000_001), meta(5_000_001)),
        (meta(3, 1700, 1001), meta(3, 1001, 1700).mT),
        (meta(2, 3_000_001)[:, 1:], meta(2, 3_000_002)[:, 2:]),
        (meta(2, 2_500_000), meta(2_500_000).expand(2, -1)),
    ],
)
def test_copies_of_many_pieces(rig, direction, non_blocking, dst, src):
    plan = check(rig, direction, view_of(dst), bf16, view_of(src), f32, non_blocking)
    assert "pinned pieces" in plan.kernel


@pytest.mark.sanitized
@pytest.mark.parametrize("direction", PINNED)
@pytest.mark.parametrize("dtype", [u8, f32], ids=name)
@pytest.mark.parametrize(
    "host",
    [meta(64, 256)[:, 128:], meta(64, 256)[:, 3:], meta(64, 256)[:, 1::2], meta(4096, 4)[:, 1:]],
    ids=["rows", "odd rows", "stepped", "narrow"],
)
def test_kernels_address_pinned_memory(rig, direction, dtype, host):
    """Each source ends where its pinned block does, so a sanitizer sees any read beyond it."""
    on_device, on_host = (view_of(meta(*host.shape)), bf16), (view_of(host), dtype)
    dst, src = (on_device, on_host) if direction == "pinned-upload" else (on_host, on_device)
    assert "on pinned memory" in check(rig, direction, *dst, *src, non_blocking=True).kernel


@pytest.mark.parametrize("direction", DIRECTIONS | PINNED)
@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("dtype", [torch.complex32, torch.complex64, torch.complex128], ids=name)
def test_conjugate_and_negative_bits(rig, direction, non_blocking, dtype):
    to, source = places(rig, direction)
    lazy = [lambda x: x, torch.conj, torch._neg_view, lambda x: torch._neg_view(x.conj())]
    values = ordinary(1600, torch.complex64) + (1 + 1j)
    src = rig.place(values, source).view(40, 40)
    for read, write, arrange in ((r, w, a) for r in lazy for w in lazy for a in (lazy[0], torch.t)):
        dst = rig.place(torch.zeros(1600, dtype=dtype), to)
        with natively(library=rig.library):
            rig.library.copy_(write(dst.view(40, 40)), read(arrange(src)), non_blocking)
        logical = read(arrange(values.view(40, 40))).resolve_conj().resolve_neg()
        assert_same(rig.fetch(dst).view(40, 40), expected(write(logical), dtype))


@pytest.mark.sanitized
def test_overlap_within_a_device(rig):
    values = ordinary(70 * 70, f32)
    for dst, src in (lambda x: x[:, 1:], lambda x: x[:, :-1]), (lambda x: x, torch.t):
        placed, want = rig.place(values, 0), values.clone()
        with natively(library=rig.library):
            rig.library.copy_(dst(placed.view(70, 70)), src(placed.view(70, 70)))
        dst(want.view(70, 70)).copy_(src(values.view(70, 70)))
        assert_same(rig.fetch(placed), want)


@pytest.mark.sanitized
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_the_last_write_wins_where_dst_repeats_memory(rig, direction):
    to, source = places(rig, direction)
    values, dst = torch.arange(3000.0), rig.place(torch.zeros(1002, dtype=f64), to)
    rig.library.copy_(dst.as_strided((1000, 3), (1, 1)), rig.place(values, source).view(1000, 3))
    assert rig.fetch(dst).tolist() == [*range(0, 3000, 3), 2998, 2999]


def test_routes(rig):
    device = rig.backend
    for direction, route in {
        "upload": f"{device}HalfType::s_copy_",
        "download": f"CPUHalfType::s_copy_ -> {device}FloatType::_s_copy_from",
        "within": f"{device}HalfType::s_copy_",
    }.items():
        view = view_of(meta(100))
        assert check(rig, direction, view, torch.half, view, f32).route == route


@pytest.mark.sanitized
def test_to_and_foreach(rig):
    to, device, values = rig.library.to, rig.devices[0], ordinary(600, f32).view(20, 30).t()
    with natively(6, rig.library):
        there = to(values, device.type, bf16)
        assert to(there, device) is there
        pinned, back = to(values, pin_memory=True), to(there, "cpu", non_blocking=True)
        results = [torch.empty(30, 20), rig.place(torch.zeros(600, dtype=f64), 0).view(30, 20)]
        rig.library.foreach_copy_(results, [there, pinned])
    assert (there.device, there.stride()) == (device, values.stride())
    assert pinned.is_pinned()
    assert back.is_pinned()
    assert_same(rig.fetch(results[1].view(-1)).view(30, 20), values.double())
    assert_same(back, values.to(bf16))
    assert_same(results[0], values.to(bf16).float())


def test_a_gradient_goes_back_to_its_device(rig):
    x = ordinary(30, f32).requires_grad_()
    with natively(4, rig.library):
        rig.library.to(rig.library.to(x, rig.devices[0], f64), "cpu").backward(
            torch.ones(30, dtype=f64)
        )
    assert x.grad.tolist() == [1] * 30


def test_table_functions(rig):
    src, dst = rig.place(torch.arange(5.0), 0), torch.zeros(5, dtype=torch.int32)
    copy = rig.library.table["CPUInt", f"{rig.backend}Float"]
    assert copy(dst, src).tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(RuntimeError, match=r"got CPUFloat for argument #1 'src': the backend"):
        copy(dst, torch.zeros(5))
    with pytest.raises(NotImplementedError, match=f"from {rig.backend}Float to CPUBits8"):
        rig.library.copy_(torch.empty(5, dtype=torch.bits8), src)


def test_torchs_own_copies_use_the_table(emulated):
    values = ordinary(600, torch.complex64).view(20, 30)
    there = values.conj().t().to(emulated.devices[0], torch.complex128)
    back = there.to(emulated.devices[1]).contiguous().conj().cpu()
    assert torch.equal(back, values.t().to(torch.complex128))

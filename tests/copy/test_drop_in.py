"""copy_, to and foreach_copy_, compared with the torch functions that they stand for."""

import itertools
from fractions import Fraction

import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import DTYPES, OPAQUE, assert_same, delegated, name, natively, ordinary

import typedcopy
from typedcopy.testing.layouts import View, broadcast_views, shapes, views
from typedcopy.testing.values import random_bits

u8, bf16, f32, f64 = torch.uint8, torch.bfloat16, torch.float32, torch.float64
FORMATS = [
    torch.preserve_format,
    torch.contiguous_format,
    torch.channels_last,
    torch.channels_last_3d,
]


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return type(error)


def _as_inference(x):
    with torch.inference_mode():
        return x.clone()


STATES = {
    "plain": lambda x: x,
    "leaf": lambda x: x.requires_grad_(x.dtype in (f32, f64)),
    "computed": lambda x: x.requires_grad_().clone() if x.dtype in (f32, f64) else x,
    "conjugate": lambda x: x if name(x.dtype) == "bcomplex32" else x.conj(),  # torch cannot read it
    "inference": _as_inference,
}


@settings(max_examples=1500)
@given(
    st.data(),
    shapes(500),
    st.sampled_from([torch.enable_grad, torch.no_grad, torch.inference_mode]),
)
def test_copy_behaves_as_tensor_copy(data, shape, mode):
    other = data.draw(shapes(50)) if data.draw(st.integers(0, 9)) == 0 else shape
    wild = data.draw(st.integers(0, 9)) == 0  # perhaps an expanded dst
    geometry = [
        data.draw((broadcast_views if wild else views)(shape)),
        data.draw(broadcast_views(other)),
    ]
    dtypes = [data.draw(st.sampled_from([*DTYPES, f32, f32, f64, f64, torch.bits8])) for _ in "ds"]
    states = [STATES[data.draw(st.sampled_from(["plain", *STATES]))] for _ in "ds"]

    def attempt(copy):
        dst, src = (
            view.of(state(ordinary(view.span, dtype, seed)))
            for seed, (view, dtype, state) in enumerate(zip(geometry, dtypes, states))
        )
        with mode():
            return dst, outcome(copy, dst, src)

    want, theirs = attempt(torch.Tensor.copy_)
    before = typedcopy.stats().delegated
    got, ours = attempt(typedcopy.copy_)
    assert typedcopy.stats().delegated == before
    if isinstance(theirs, type):
        # Where the types and the tensor are both wrong, either error will do.
        assert ours is theirs or {ours, theirs} == {RuntimeError, NotImplementedError}
        return
    assert ours is got
    assert (got.stride(), got.requires_grad, got.is_leaf) == (
        want.stride(),
        want.requires_grad,
        want.is_leaf,
    )
    assert got.is_inference() or got._version == want._version
    assert_same(got.detach(), want.detach())


@st.composite
def to_arguments(draw):
    dtype, flags = (
        draw(st.sampled_from([*DTYPES, f32, f32])),
        draw(st.lists(st.booleans(), max_size=2)),
    )
    device = draw(st.sampled_from(["cpu", "cpu:0", torch.device("cpu")]))
    other = torch.empty(2, dtype=dtype)
    named = dict(zip(["non_blocking", "copy"], flags))
    args, kwargs = draw(
        st.sampled_from(
            [
                ((), named),
                ((dtype, *flags), {}),
                ((dtype,), named),
                ((other, *flags), {}),
                ((), {"tensor": other, **named}),
                ((device, dtype, *flags), {}),
                ((device, None, *flags), {}),
                ((device,), named),
                ((), {"device": device, "dtype": dtype, **named}),
                ((draw(st.sampled_from([float, int, bool, complex, 1.5])), *flags), {}),
                ((dtype, device), {}),
                (("nowhere",), {}),
                ((dtype, 1), {}),
                ((dtype,), {"copy": 1}),
                ((dtype,), {"colour": 1}),
            ]
        )
    )
    if draw(st.booleans()):
        kwargs = kwargs | {"memory_format": draw(st.sampled_from([*FORMATS, None]))}
    return args, kwargs


@settings(max_examples=2000)
@given(st.data(), shapes(600) | st.just((2, 3, 1, 4)) | st.just((2, 0, 3)), to_arguments())
def test_to_behaves_as_tensor_to(data, shape, arguments):
    args, kwargs = arguments
    view = data.draw(broadcast_views(shape)) if all(shape) else View(shape, (3, 3, 1))
    dtype, state = (
        data.draw(st.sampled_from([f32, *DTYPES])),
        data.draw(st.sampled_from(list(STATES))),
    )
    src = view.of(STATES[state](ordinary(max(view.span, 1), dtype)))
    want = outcome(src.to, *args, **kwargs)
    if isinstance(want, type):
        assert outcome(typedcopy.to, src, *args, **kwargs) is want
        return
    if (format := kwargs.get("memory_format")) in FORMATS[1:]:
        want = want.contiguous(memory_format=format)  # torch may return a src that is not
    with natively():
        got = typedcopy.to(src, *args, **kwargs)
    assert (got is src, got.stride(), got.is_conj()) == (want is src, want.stride(), want.is_conj())
    assert (got.requires_grad, got.is_inference()) == (want.requires_grad, want.is_inference())
    assert (
        src.is_inference() or got._version == want._version
    )  # of those, torch's copies start at 1
    assert_same(got.detach(), want.detach())


@pytest.mark.parametrize("format", FORMATS[1:], ids=str)
def test_a_memory_format_that_is_asked_for_is_had(format):
    shape = (2, 3, 4, 5, 6)[: 5 if format == torch.channels_last_3d else 4]
    whole = ordinary(1440, f32)[: 2 * torch.Size(shape).numel()].view(*shape, 2)
    for src, order in itertools.product(
        whole.unbind(-1), itertools.permutations(range(len(shape)))
    ):
        with natively():
            result = typedcopy.to(src.permute(order), memory_format=format)
        assert result.is_contiguous(memory_format=format)
        assert torch.equal(result, src.permute(order))


@pytest.mark.parametrize("dtype", OPAQUE, ids=name)
@pytest.mark.parametrize("side", [59, 60, 200])
def test_bits_can_be_transposed(dtype, side):
    src = random_bits(side * side, dtype).view(side, side).t()
    with natively():
        dense = typedcopy.to(src, memory_format=torch.contiguous_format)
    word = torch.int16 if dtype.itemsize == 2 else u8
    assert torch.equal(dense.view(word), src.view(word))


def test_layout_and_pin_memory():
    x = torch.ones(3)
    with natively(2):
        assert typedcopy.to(x, layout=torch.strided, pin_memory=False) is x
        assert typedcopy.to(x, other=torch.ones(1).half()).dtype == torch.half
    with pytest.raises(RuntimeError, match="to_sparse"):
        typedcopy.to(x, layout=torch.sparse_coo)
    if torch.accelerator.is_available():
        assert typedcopy.to(x, pin_memory=True).is_pinned()
    else:
        with pytest.raises(RuntimeError, match=r"(?i)pin|driver"):
            typedcopy.to(x, pin_memory=True)


def test_a_large_fresh_result_is_right(threads):
    src = ordinary(5_000_003, bf16)
    with natively():
        assert_same(typedcopy.to(src, f64), src.double())


@pytest.mark.parametrize("number", [True, 3, -7, 2**53 + 1, 2**63, 0.1, 257 + 2**-30, 2 - 3j])
def test_a_number_as_src(number):
    for dtype in DTYPES:
        with natively():
            got = typedcopy.copy_(torch.empty(2, 5, dtype=dtype).t(), number)
        assert_same(got, torch.empty(5, 2, dtype=dtype).copy_(number))


def test_explain_takes_a_number():
    assert typedcopy.explain(torch.ones(500), 0.5).kernel.endswith("cast -> fill")


@pytest.mark.parametrize(
    "src",
    [2**63, 2**64, -(2**63) - 1, numpy.float64(1), numpy.float32(1), numpy.int8(1), numpy.True_,
     numpy.complex64(1), numpy.ones(3), Fraction(1, 2), "1", None],
    ids=repr,
)  # fmt: skip
def test_explain_takes_what_copy_takes(src):
    dst, before = torch.zeros(3, dtype=torch.cfloat), typedcopy.stats().native
    copied, plan = outcome(typedcopy.copy_, dst, src), outcome(typedcopy.explain, dst, src)
    if copied is dst:
        assert plan.native == (typedcopy.stats().native > before)
    else:
        assert plan is copied


def test_explain_knows_that_untouched_memory_is_not_streamed():
    src = torch.ones(1, dtype=f64).expand(1 << 24).contiguous()
    dst = torch.empty(1 << 24)
    for _ in range(2):
        assert "stream" not in typedcopy.explain(dst, src).kernel
    assert "stream" in typedcopy.explain(typedcopy.copy_(dst, src), src).kernel


def lists(count, size=768):
    srcs = [ordinary(size + i, DTYPES[i % 13], i) for i in range(count)]
    return [torch.zeros(2, len(s), dtype=DTYPES[i % 17]) for i, s in enumerate(srcs)], srcs


@pytest.mark.parametrize(("count", "size"), [(0, 1), (3, 0), (40, 5), (150, 4000), (4, 300_000)])
def test_foreach(count, size, threads):
    dsts, srcs = lists(count, size)
    with natively(count):
        assert typedcopy.foreach_copy_(dsts, iter(srcs)) is None
    for dst, src in zip(dsts, srcs):
        assert dst._version == 1
        assert_same(dst, torch.empty_like(dst).copy_(src))


def test_foreach_keeps_the_order_where_it_matters(threads):
    chain = [torch.full((20_000,), float(i)) for i in range(40)]
    with natively(39):
        typedcopy.foreach_copy_(chain[1:], chain[:-1])
    assert not any(link.any() for link in chain)
    srcs = [torch.full((20_000,), float(i)) for i in range(40)]
    with natively(40):
        typedcopy.foreach_copy_([chain[0]] * 40, srcs)
    assert (chain[0] == 39).all()


def test_foreach_on_copy_on_write_storage(threads):
    originals = [torch.ones(20_000) for _ in range(40)]
    clones = [x._lazy_clone() for x in originals]
    with natively(40):
        typedcopy.foreach_copy_(clones, [torch.zeros(20_000)] * 40)
    assert all(x.all() and not clone.any() for x, clone in zip(originals, clones))


def _freed():
    tensor = torch.ones(3)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize("with_foreign_pair", [False, True])
@pytest.mark.parametrize(
    "last",
    [
        lambda: (torch.ones(3), torch.ones(4)),
        lambda: (torch.ones(1).expand(3), torch.ones(3)),
        lambda: (torch.ones(3, requires_grad=True), torch.ones(3)),
        lambda: (_as_inference(torch.ones(3)), torch.ones(3)),
        lambda: (torch.ones(3), _freed()),
        lambda: (torch.ones(3), torch.ones(3).to_sparse()),
        lambda: (torch.empty(3, dtype=torch.bits8), torch.ones(3)),
        lambda: (torch.ones(3), "three"),
        lambda: (torch.ones(3), torch.ones(3, device="meta")),
    ],
)
def test_foreach_checks_all_before_it_writes(last, with_foreign_pair):
    pairs = [*zip(*lists(5)), last()]
    if with_foreign_pair:
        pairs.insert(5, (torch.ones(3, device="meta"), torch.ones(3)))
    with pytest.raises(
        (RuntimeError, TypeError), match=f"in pair {len(pairs) - 1} of foreach_copy_"
    ):
        typedcopy.foreach_copy_(*zip(*pairs))
    assert not any(dst.view(u8).any() for dst, _ in pairs[:5])


def test_foreach_with_lists_that_do_not_fit_or_are_not_all_ours():
    with pytest.raises(RuntimeError, match="dsts has 1 tensors, but srcs has 0"):
        typedcopy.foreach_copy_([torch.ones(1)], [])
    dsts = [torch.zeros(3), torch.zeros(3).to_sparse()]
    before = typedcopy.stats()
    typedcopy.foreach_copy_(dsts, [torch.ones(3), torch.ones(3).to_sparse()])
    assert typedcopy.stats() == (before.native + 1, before.delegated + 1)
    assert all(dst.to_dense().all() for dst in dsts)


def test_to_leaves_other_devices_and_layouts_to_torch():
    x = torch.ones(3)
    with delegated(3):
        assert typedcopy.to(x, "meta", bf16).is_meta
        assert typedcopy.to(x.to("meta"), bf16).dtype == bf16
        assert (
            typedcopy.to(x.to_sparse(), f64, layout=torch.sparse_coo).to_dense().tolist() == [1] * 3
        )

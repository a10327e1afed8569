"""convert, quantize and dequantize on the CPU."""

import hashlib
import math
import pickle
from functools import partial

import pytest
import torch
from cast_checks import (
    E8M0,
    INTEGERS,
    check_double_result,
    check_nearest,
    check_overflow,
    grid,
    stochastic,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_checks import leaves
from oracle import assert_same, hard_values, name, natively, ordinary
from torch.autograd import gradcheck, gradgradcheck

import typedcopy
from typedcopy import convert, dequantize, quantize
from typedcopy.testing.fused_checks import (
    NARROW,
    QUANTIZED,
    REAL,
    check_convert,
    check_quantize,
    eager_convert,
    eager_quantize,
    spread,
)
from typedcopy.testing.places import Place
from typedcopy.testing.values import numbers

E4M3 = torch.float8_e4m3fn
SOURCES = [torch.float64, torch.float32, torch.float16, torch.int64, torch.uint64, torch.int32]


@settings(max_examples=300)
@given(st.data())
def test_convert_matches_eager(threads, data):
    check_convert(Place(), data.draw, 60_000)


@pytest.mark.parametrize(
    "scale", [3e-41, 7e-36, 2e-33, 0.0037, 1 + 2**-8, -1.0, 0.0, 2e33, 7.6e35, math.inf, math.nan]
)
@pytest.mark.parametrize("narrow", [*QUANTIZED, torch.uint8], ids=name)
def test_every_byte_under_hard_scales(narrow, scale):
    q = hard_values(narrow)
    finite = q.view(torch.uint8)[q.float().isfinite()].view(narrow)  # these take a shorter way
    for dtype in torch.float32, torch.bfloat16, torch.float16:
        x = hard_values(dtype)
        with natively(4):
            for got, src, to, bias in [
                (dequantize(finite, scale, dtype), finite, dtype, None),
                (dequantize(q, scale, dtype), q, dtype, None),
                (convert(q, dtype, scale=scale, bias=0.1), q, dtype, 0.1),
                (convert(x, narrow, scale=scale), x, narrow, None),
            ]:
                assert_same(got, eager_convert(src, to, scale, bias))


def test_the_product_is_rounded_before_the_sum():
    x = torch.full((100,), 1 + 2.0**-12)
    assert not convert(x, scale=x[0].item(), bias=-(1 + 2.0**-11)).any()


def test_defaults_layouts_and_broadcasting():
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert convert(x) is not x and convert(x.half(), scale=2).dtype == torch.half
    assert convert(x, scale=2).stride() == x.stride()
    assert convert(x, scale=2, memory_format=torch.contiguous_format).is_contiguous()
    assert convert(x[0, 0, 0], scale=torch.ones(7, 1)).shape == (7, 5)
    assert convert(torch.tensor(-0.0), scale=1).signbit()
    assert convert(x[:0], torch.int8, overflow="raise").shape == (0, 3, 4, 5)
    z = torch.randn(3, dtype=torch.cfloat)
    with natively():
        assert_same(convert(z, torch.cdouble), z.cdouble())


def test_out_may_overlap():
    a = numbers(50_001, torch.float32)
    b = a.clone()
    convert(a[:-1], scale=a[:1], bias=1, out=a[1:])
    assert torch.equal(a[1:], b[:-1] * b[:1] + 1)
    q, want = torch.ones(4, 4, dtype=torch.int8), spread(a[:4].view(2, 2), (4, 4), (2, 2))
    dequantize(q, a[:4].view(2, 2), torch.float32, block=(2, 2), out=a[:16].view(4, 4))
    assert torch.equal(a[:16].view(4, 4), want)


@pytest.mark.parametrize(
    ("value", "src", "dtype", "right"),
    [
        (2049 + 2**-30, torch.float64, torch.half, 2050),
        (257 + 2**-30, torch.float64, torch.bfloat16, 258),
        (2**30 + 2**22 + 1, torch.int32, torch.bfloat16, 2**30 + 2**23),
        (2**62 + 2**54 + 1, torch.int64, torch.bfloat16, 2**62 + 2**55),
    ],
)
def test_what_comes_out_wrong_when_rounded_twice(value, src, dtype, right):
    x = torch.tensor([value], dtype=src)
    assert x.float().to(dtype).item() != right
    with natively():
        assert x.to(dtype).item() == convert(x, dtype).item()
    assert convert(x, dtype, rounding="nearest").item() == right


@pytest.mark.parametrize("dtype", NARROW, ids=name)
def test_a_double_result_is_cast_as_torch_casts(dtype):
    check_double_result(Place(), dtype)
    x = hard_values(torch.float64)
    with typedcopy.accelerate(), natively():
        accelerated = x.to(dtype)
    assert_same(accelerated, x.to(dtype))


@pytest.mark.parametrize("dtype", NARROW + INTEGERS, ids=name)
def test_nearest_against_exact_fractions(dtype):
    for src_dtype in SOURCES:
        check_nearest(Place(), src_dtype, dtype)


@pytest.mark.parametrize("rounding", ["torch", "nearest"])
@pytest.mark.parametrize("dtype", [*NARROW, *INTEGERS, torch.float32, torch.float64], ids=name)
def test_saturate_and_raise(dtype, rounding):
    for src_dtype in SOURCES:
        check_overflow(Place(), src_dtype, dtype, rounding)


def test_raise_gives_the_first_index_and_leaves_out_untouched(threads):
    x, out = torch.zeros(400, 300).t(), torch.ones(300, 400, dtype=torch.int8)
    x[250, 3], x[7, 399] = 500, 64.5
    with pytest.raises(OverflowError, match=r"\(250, 3\) is 500, which does not fit torch.int8"):
        convert(x, overflow="raise", out=out)
    with pytest.raises(OverflowError, match=r"\(7, 399\) is 64.5, which becomes 129 and does not"):
        convert(x, scale=torch.full((400,), 2.0), overflow="raise", out=out)
    assert out.eq(1).all() and out._version == 0
    with pytest.raises(OverflowError, match=r"index \(\) is 3e\+38, which becomes inf"):
        convert(torch.tensor(3e38), scale=2, overflow="raise")
    assert convert(X, torch.half, bias=-math.inf, overflow="raise").isinf().all()
    assert convert(torch.tensor(3e38), scale=2, overflow="saturate") == torch.finfo().max


HUGE = [1e39, 10**39, torch.tensor(1e39, dtype=torch.float64)]


@pytest.mark.parametrize("huge", HUGE, ids=["float", "int", "tensor"])
@pytest.mark.parametrize("dtype", [torch.half, torch.float32, E4M3, torch.int8], ids=name)
def test_raise_sees_through_a_term_that_overflows_float32(dtype, huge):
    for src, terms in [
        (X, {"scale": huge}),
        (X, {"bias": -huge}),
        (X * 0, {"scale": huge}),  # NaN
        (X * 3e38, {"scale": 2, "bias": -huge}),
    ]:
        with pytest.raises(OverflowError, match=r"index \(0, 0\)"):
            convert(src, dtype, overflow="raise", **terms)
    assert convert(X * math.nan, scale=huge, overflow="raise").isnan().all()
    assert convert(X * math.inf, scale=huge, overflow="raise").isinf().all()


@pytest.mark.parametrize("src_dtype", [torch.float32, torch.float64, torch.int64], ids=name)
@pytest.mark.parametrize("dtype", NARROW, ids=name)
def test_stochastic_rounding_is_unbiased(dtype, src_dtype):
    count, values = 1 << 16, grid(dtype)[:-1]
    codes = [len(values) - 2] + [0, 1, len(values) // 2] * src_dtype.is_floating_point
    for seed, (code, share) in enumerate((c, s) for c in codes for s in (0, 1 / 32, 0.5, 0.75)):
        below, above = values[code : code + 2]
        if above >= 2**63 and not src_dtype.is_floating_point:
            below, above = 2.0**60, values[values.index(2.0**60) + 1]
        sign = -1 if dtype.is_signed and seed % 2 else 1
        x = torch.full((count,), sign * (below + share * (above - below)), dtype=torch.float64)
        x = x.to(src_dtype)
        share = (abs(x[0].item()) - below) / (above - below)
        got = stochastic(typedcopy, x, dtype, seed).double() * sign
        assert ((got == below) | (got == above)).all()
        deviation = math.sqrt(share * (1 - share) / count)
        assert abs((got == above).double().mean() - share) <= 4.5 * deviation


def test_stochastic_choices_are_independent():
    x = torch.full((1 << 18,), 1 + 2.0**-8)
    a, b = ((stochastic(typedcopy, x, torch.bfloat16, s) > 1) * 2.0 - 1 for s in (0, 1))
    for other in b, *(a.roll(lag) for lag in (1, 2, 3, 8, 768, 1024, 1 << 16)):
        assert abs((a * other).mean()) < 4.5 / math.sqrt(len(x))


def test_stochastic_rounding_depends_on_the_generator_alone(threads):
    x = (torch.arange(300 * 7 * 101) % 1999 / 64).view(300, 7, 101)
    want = stochastic(typedcopy, x, E4M3)
    turned = x.permute(2, 0, 1).contiguous().permute(1, 2, 0)
    assert_same(stochastic(typedcopy, turned, E4M3), want)
    assert_same(stochastic(typedcopy, turned.double(), E4M3, out=torch.empty_like(want)), want)
    # Recorded, so that every instruction set is held to the same bits.
    digest = hashlib.sha256(want.view(torch.uint8).numpy()).hexdigest()
    assert digest.startswith("b148abdda0a5c71f")

    torch.manual_seed(0)
    first, second = (convert(x, E4M3, rounding="stochastic") for _ in range(2))
    assert_same(first, want)
    assert not torch.equal(first.float(), second.float())


def test_stochastic_rounding_at_the_ends():
    x = torch.tensor([math.inf, -math.inf, math.nan, -0.0, 65504])
    assert_same(stochastic(typedcopy, x, torch.half), x.half())
    x = torch.full((1000,), 65520.0)
    assert stochastic(typedcopy, x, torch.half).unique().tolist() == [65504, math.inf]
    assert stochastic(typedcopy, x, torch.half, overflow="saturate").eq(65504).all()
    with pytest.raises(OverflowError):
        stochastic(typedcopy, x - 15, torch.half, overflow="raise")


@settings(max_examples=200)
@given(st.data())
def test_quantize_and_dequantize_match_eager(threads, data):
    check_quantize(Place(), data.draw, 60_000)


@pytest.mark.parametrize("block", [None, (1, -1), (-1, 1), (128, 128), (1, 32)], ids=str)
@pytest.mark.parametrize("dtype", [E4M3, torch.int8], ids=name)
def test_weights_that_take_several_slabs(dtype, block, threads):
    x = numbers(1100 * 777, torch.float32).view(1100, 777)
    for src in x, x.t().bfloat16():
        with natively():
            got, (q, scale) = quantize(src, dtype, block=block), eager_quantize(src, dtype, block)
        assert_same(got[0], q)
        assert_same(got[1], scale)
        want = (q.float() * spread(scale, q.shape, block)).to(src.dtype)
        with natively():
            assert_same(dequantize(*got, src.dtype, block=block), want)


@pytest.mark.parametrize("dtype", QUANTIZED, ids=name)
def test_quantizing_values_at_every_tie(dtype):
    for src_dtype in torch.float32, torch.bfloat16, torch.float16:
        x = hard_values(src_dtype)
        x = x[x.isfinite()]
        x = x[: len(x) // 128 * 128].view(-1, 128).clone()
        x[::2, 0] = (torch.iinfo if dtype == torch.int8 else torch.finfo)(dtype).max
        with natively():
            results = quantize(x, dtype, block=(1, -1))
        for got, want in zip(results, eager_quantize(x, dtype, (1, -1))):
            assert_same(got, want)


@pytest.mark.parametrize("dtype", QUANTIZED, ids=name)
def test_zeros_nan_and_infinity(dtype):
    x = torch.ones(5, 100)
    x[0], x[1, 50], x[2, 99], x[3] = 0, math.nan, -math.inf, 1e-45
    q, scale = quantize(x, dtype, block=(1, -1))
    back = dequantize(q, scale, torch.float32, block=(1, -1))
    assert scale[0] == 0 and scale[1].isnan() and scale[2] == math.inf
    assert not back[0].any() and back[1:3].isnan().all() and not back[3].any()
    torch.testing.assert_close(back[4], x[4])


@pytest.mark.parametrize("dtype", QUANTIZED, ids=name)
@pytest.mark.parametrize("src_dtype", REAL, ids=name)
def test_a_finite_scale_means_that_the_block_survived(src_dtype, dtype):
    x = hard_values(src_dtype)[:, None]
    q, scale = quantize(x, dtype, block=(1, -1))
    x, survived = x.double(), scale.isfinite()
    assert torch.equal(survived, x.float().isfinite())
    for result in {torch.float32, torch.float64, src_dtype} - {torch.bool, *INTEGERS}:
        back = dequantize(q, scale, result, block=(1, -1)).double()
        assert back[survived].isfinite().all() and back[~survived].isnan().all()
        large = survived & (x.abs() > 1e-30)
        torch.testing.assert_close(back[large], x[large], rtol=1e-6, atol=0)


@pytest.mark.parametrize("held", [torch.uint8, torch.int8], ids=name)
def test_scales_that_may_be_the_bytes_of_exponents(held):
    scale = torch.full((4, 1), 126, dtype=held)
    calls = [
        lambda: dequantize(Q, scale, torch.float32, block=(1, -1)),
        lambda: quantize(X, E4M3, scale=scale, block=(1, -1)),
        lambda: typedcopy.fake_quantize(X, E4M3, scale=scale, block=(1, -1)),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=r"e8m0 .* scale.view\(torch.float8_e8m0fnu\)"):
            call()
    assert dequantize(Q, scale.view(E8M0), torch.float32, block=(1, -1)).eq(0.5).all()


@pytest.mark.parametrize("dtype", INTEGERS, ids=name)
def test_a_scaled_integer_saturates_and_truncates(dtype):
    x, info = torch.tensor([1e30, -1e30, 0.99, math.nan]), torch.iinfo(dtype)
    want = [info.max, info.min, 9, 0]
    assert convert(x, dtype, scale=10).tolist() == want
    assert convert(x, bias=9, out=torch.empty(4, dtype=dtype)).tolist() == want
    assert dequantize(x, 10, dtype).tolist() == want


def test_pixels_wrap_only_on_request():
    x = torch.tensor([1.01, -0.01])
    assert convert(x, torch.uint8, scale=255).tolist() == [255, 0]
    assert convert(x, torch.uint8, scale=255, overflow="torch").tolist() == [1, 254]
    assert convert(torch.tensor([200], dtype=torch.uint8), scale=2).tolist() == [255]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_check_is_made_though_its_result_is_unused(backend):
    @torch.compile(backend=backend, fullgraph=True)
    def checked(x):
        convert(x, torch.half, overflow="raise")
        return x + 1

    assert checked(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(OverflowError, match=r"index \(1,\)"):
        checked(torch.tensor([1, 1e6]))


def test_empty_tensors():
    q, scale = quantize(torch.ones(3, 0), E4M3, block=(1, -1))
    assert (q.shape, scale.tolist()) == ((3, 0), [[0]] * 3)
    assert dequantize(q, scale, torch.half, block=(1, -1)).shape == (3, 0)


def test_gradients():
    def affine(x, scale, bias):
        return convert(x, scale=scale, bias=bias, overflow="saturate")

    inputs = leaves([(3, 4), (3, 1), ()], torch.float64)
    assert gradcheck(affine, inputs) and gradgradcheck(affine, inputs)

    (x,) = leaves([(5,)], torch.float32)
    for options in {}, {"rounding": "stochastic"}, {"overflow": "saturate"}:
        (grad,) = torch.autograd.grad(convert(x, torch.half, **options).sum(), x)
        assert grad.tolist() == [1] * 5
    assert torch.autograd.grad(convert(x, scale=3).sum(), x)[0].tolist() == [3] * 5

    q, scale = leaves([(5, 7), (3, 2)], torch.float32)
    weights = numbers(35, torch.float32).view(5, 7)
    ours, eager = (
        dequantize(q, scale, torch.float32, block=(2, 4)),
        q * spread(scale, (5, 7), (2, 4)),
    )
    torch.testing.assert_close(
        *(torch.autograd.grad(y, (q, scale), weights) for y in (ours, eager))
    )


X = torch.ones(4, 6)
LEAF = torch.nn.Parameter(X)
Q = X.to(E4M3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: convert(X, overflow="clamp"), ValueError, "overflow must be one of"),
        (lambda: convert(X, rounding=None), ValueError, "rounding must be one of"),
        (lambda: convert(X, torch.int8, rounding="stochastic"), ValueError, "dtype is torch.int8"),
        (lambda: convert(X, generator=0), TypeError, "generator must be"),
        (lambda: convert(X, scale="2"), TypeError, "scale must be a number"),
        (lambda: convert(X.byte(), scale=1 / 255), TypeError, "give a dtype"),
        (lambda: convert(X.long(), bias=X), TypeError, "give a dtype"),
        (lambda: convert(X.bool(), scale=2), TypeError, "give a dtype"),
        (lambda: convert(X, bias=1j), TypeError, "bias must be real"),
        (lambda: convert(X, scale=torch.ones(4)), RuntimeError, r"scale has the shape \[4\]"),
        (lambda: convert(X.cfloat(), scale=2), NotImplementedError, "view_as_real"),
        (lambda: convert(X, out=X.t()), RuntimeError, "out has the shape"),
        (lambda: convert(LEAF, torch.int8), RuntimeError, "src requires grad"),
        (lambda: convert(X, scale=LEAF, out=X), RuntimeError, "scale requires grad"),
        (lambda: quantize(LEAF, E4M3), RuntimeError, "src requires grad"),
        (lambda: quantize(X, torch.uint8), ValueError, "int8, a signed float8"),
        (lambda: quantize(X, E8M0), ValueError, "int8, a signed float8"),
        (lambda: quantize(X, E4M3, block=(1, 1, 1)), ValueError, "block is .* rank 2"),
        (lambda: quantize(X, E4M3, block=(0, 1)), ValueError, "block is .* at least 1"),
        (lambda: quantize(X, E4M3, block=128), TypeError, "block must be a sequence"),
        (lambda: dequantize(Q, X[:, :1], X.dtype), RuntimeError, "scale .* block=None needs"),
        (lambda: dequantize(Q, X, X.dtype, block=(3, 3)), RuntimeError, r"needs \[2, 2\]"),
        (lambda: dequantize(Q, None, X.dtype), TypeError, "scale must be"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_parameter_quantizes_under_no_grad():
    with torch.no_grad():
        q, scale = quantize(LEAF, torch.int8)
    assert q.eq(127).all() and scale.shape == () and not scale.requires_grad


def test_functions_can_be_pickled():
    for function in partial(convert, scale=1), typedcopy.to, typedcopy.kernels.mul:
        with natively():
            assert torch.equal(pickle.loads(pickle.dumps(function))(X), X)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x: x.view(16, 14, 16, 14, 16, 3).permute(0, 1, 3, 5, 2, 4),
        lambda x: x.view(-1, 784).t(),
        lambda x: x.view(3, 1, -1, 8)[..., :5].expand(-1, 4, -1, -1),
    ],
    ids=["patches", "transposed", "cropped and repeated"],
)
def test_views_of_several_boxes(arrange, threads):
    src = arrange(ordinary(16 * 224 * 224 * 3, torch.uint8))
    for dim in range(src.dim()):
        scale = numbers(src.size(dim), torch.float32).view(-1, *[1] * (src.dim() - 1 - dim))
        out = torch.empty(src.shape, dtype=torch.bfloat16)
        assert_same(convert(src, scale=scale, bias=1, out=out), (src * scale + 1).bfloat16())
    want = stochastic(typedcopy, src.contiguous(), E4M3, scale=0.3)
    assert_same(stochastic(typedcopy, src, E4M3, scale=0.3, out=torch.empty_like(want)), want)
    assert_same(stochastic(typedcopy, src, E4M3, scale=0.3), want)

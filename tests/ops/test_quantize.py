"""The options of quantize, and fake_quantize. test_fused_casts.py has the properties."""

import pytest
import torch
from cast_checks import (
    check_given_scales,
    check_learned_scales,
    check_nan_under_given_scales,
    check_stochastic_quantize,
)
from oracle import assert_same, name, natively

from typedcopy import convert, dequantize, fake_quantize, kernels, quantize
from typedcopy.testing.fused_checks import QUANTIZED, eager_quantize
from typedcopy.testing.places import Place
from typedcopy.testing.values import numbers

E4M3, f32 = torch.float8_e4m3fn, torch.float32
X = numbers(3 * 50 * 70, f32).view(3, 50, 70)


@pytest.mark.parametrize("dtype", QUANTIZED, ids=name)
def test_given_scales(dtype):
    check_given_scales(Place(), dtype)
    check_nan_under_given_scales(Place(), dtype)


@pytest.mark.parametrize("dtype", QUANTIZED, ids=name)
def test_stochastic_rounding(dtype, threads):
    check_stochastic_quantize(Place(), dtype, (700, 601))


def test_stochastic_rounding_to_int8_is_unbiased():
    x = torch.tensor([-126.75, -0.25, 0, 3, 3.5, 126.875, 500]).expand(1 << 16, -1)
    generator = torch.Generator().manual_seed(0)
    q = quantize(x, torch.int8, scale=1, rounding="stochastic", generator=generator)[0].float()
    fitting = x.clamp(max=127)
    assert ((q == fitting.floor()) | (q == fitting.ceil())).all()
    torch.testing.assert_close(q.mean(0), fitting[0], rtol=0, atol=4.5 * 0.5 / 256)


@pytest.mark.parametrize("block", [(16, 32), (-1,), (-1, -1), ()], ids=str)
def test_a_short_block_is_for_the_last_dimensions(block):
    with natively(2):
        q, scale = quantize(X, E4M3, block=block)
        back = dequantize(q, scale, f32, block=block)
    whole = (1,) * (3 - len(block)) + block
    for got, want in zip((q, scale), eager_quantize(X, E4M3, whole)):
        assert_same(got, want)
    assert_same(back, dequantize(q, scale, f32, block=whole))


@pytest.mark.parametrize("held", [f32, torch.bfloat16, torch.half, torch.float8_e8m0fnu], ids=name)
@pytest.mark.parametrize("length", [16, 32, 128])
@pytest.mark.parametrize("dtype", QUANTIZED, ids=name)
def test_scales_of_any_float_type(dtype, length, held):
    x = numbers(37 * 640, f32).view(37, 640)
    x[5:9] = 0
    q, scale = quantize(x, dtype, block=(1, length))
    scale = scale.to(held)
    want = q.float() * scale.float().repeat_interleave(length, 1)
    with natively():
        got = dequantize(q, scale, torch.bfloat16, block=(1, length))
    assert_same(got, want.bfloat16())


@pytest.mark.parametrize("offset", [0, 3])
def test_results_that_are_streamed(offset, threads):
    """They are larger than the cache, and their memory is in use already."""
    x = numbers(4096, f32).repeat(4096, 1).add_(torch.arange(4096.0)[:, None])

    def used(dtype):
        return torch.ones(x.numel() + offset, dtype=dtype)[offset:].view(x.shape)

    q, scale = quantize(x, E4M3, block=(1, 32))
    want = (q.float().view(-1, 32) * scale.view(-1, 1)).view(x.shape)
    for dtype in torch.bfloat16, f32:
        assert_same(dequantize(q, scale, dtype, block=(1, 32), out=used(dtype)), want.to(dtype))
        assert_same(convert(x, dtype, scale=0.3, out=used(dtype)), (x * 0.3).to(dtype))
    assert_same(kernels.add(x, want, out=used(f32)), x + want)


def test_a_scale_may_lack_dimensions_of_size_1_or_have_more():
    x = X[0, :, :50]
    q, scale = quantize(x, E4M3, block=(1, -1))
    want = q.float() * scale
    for shaped in scale[:, 0], scale[None], scale[..., None], scale.expand(50, 2)[:, 1]:
        assert torch.equal(dequantize(q, shaped, f32, block=(1, -1)), want)
        assert_same(quantize(x, E4M3, block=(1, -1), scale=shaped)[0], q)
    leaf = scale[:, 0].clone().requires_grad_()
    dequantize(q, leaf, f32, block=(1, -1)).sum().backward()
    torch.testing.assert_close(leaf.grad, q.float().sum(1))
    # A scale for each column, as the matrix is square.
    with pytest.raises(RuntimeError, match=r"scale has the shape \[1, 50\].* needs \[50, 1\]"):
        dequantize(q, scale.t(), f32, block=(1, -1))


def test_the_memory_format():
    x = X[None].permute(0, 3, 1, 2)
    q, scale = quantize(x, E4M3, block=(8,))
    assert q.stride() == x.stride()
    dense = quantize(x, E4M3, block=(8,), memory_format=torch.contiguous_format)
    assert dense[0].is_contiguous() and torch.equal(dense[1], scale)
    assert_same(dense[0], q)


@pytest.mark.parametrize("block", [None, (-1,), (16, 32)], ids=str)
@pytest.mark.parametrize("src_dtype", [f32, torch.bfloat16, torch.float64], ids=name)
@pytest.mark.parametrize("dtype", [E4M3, torch.int8], ids=name)
def test_fake_quantize_is_the_round_trip(dtype, src_dtype, block):
    x = X.to(src_dtype).mT.clone().requires_grad_()
    with natively():
        got = fake_quantize(x, dtype, block=block)
    want = dequantize(*quantize(x.detach(), dtype, block=block), src_dtype, block=block)
    assert_same(got.detach(), want)
    assert got.stride() == x.stride() and not torch.equal(got, x)
    grad = X.mT.to(src_dtype) * 1e-6
    assert torch.equal(torch.autograd.grad(got, x, grad)[0], grad)


@pytest.mark.parametrize("dtype", QUANTIZED, ids=name)
def test_the_gradients_of_a_given_scale(dtype):
    check_learned_scales(Place(), dtype)


@pytest.mark.parametrize("is_per_row", [False, True])
def test_the_gradients_are_those_of_torchs_learnable_fake_quantiser(is_per_row):
    w, grad = X[0].clone().requires_grad_(), X[1]
    s = (torch.rand(50 if is_per_row else 1) / 100 + 0.01).requires_grad_()
    zero = torch.zeros_like(s)
    if is_per_row:
        want = torch._fake_quantize_learnable_per_channel_affine(w, s, zero, 0, -128, 127)
    else:
        want = torch._fake_quantize_learnable_per_tensor_affine(w, s, zero, -128, 127)
    got = fake_quantize(w, torch.int8, scale=s, block=(-1,) if is_per_row else None)
    ours, theirs = (torch.autograd.grad(y, (w, s), grad) for y in (got, want))
    assert 0.01 < (theirs[0] == 0).float().mean() < 0.5
    torch.testing.assert_close((got, *ours), (want, *theirs), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", [E4M3, torch.int8], ids=name)
def test_fake_quantize_rounds_stochastically_as_quantize_does(dtype):
    def options():
        generator = torch.Generator().manual_seed(3)
        return {"rounding": "stochastic", "generator": generator}

    s = torch.tensor(0.05, requires_grad=True)
    got = fake_quantize(X, dtype, scale=s, **options())
    q, _ = quantize(X, dtype, scale=s.detach(), **options())
    assert_same(got.detach(), dequantize(q, s.detach(), f32))
    want = (q.double() - X / s.detach()).sum().float()
    torch.testing.assert_close(torch.autograd.grad(got.sum(), s)[0], want, rtol=0, atol=0.01)
    found = dequantize(*quantize(X, dtype, **options()), f32)
    assert_same(fake_quantize(X, dtype, **options()), found)


W, W8 = X.clone().requires_grad_(), X.to(E4M3).requires_grad_()
LOST_GRADIENTS = {
    "into float8": lambda: convert(W, E4M3, scale=100),
    "into float8, by a learned scale": lambda: convert(X, torch.float8_e5m2, scale=W),
    "out of float8": lambda: convert(W8, f32, scale=0.01),
    "dequantize": lambda: dequantize(W8, 0.01, f32),
    "dequantize after a plain cast": lambda: dequantize(convert(W * 100, E4M3), 0.01, f32),
    "a kernel": lambda: kernels.mul(W, alpha=100, dtype=E4M3),
}


@pytest.mark.parametrize("case", LOST_GRADIENTS)
def test_a_scaled_gradient_is_not_rounded_to_float8(case):
    with pytest.raises(RuntimeError, match="use fake_quantize"):
        LOST_GRADIENTS[case]()
    with torch.no_grad():
        assert LOST_GRADIENTS[case]().shape == X.shape


def test_the_scale_of_float8_codes_can_be_trained():
    s = torch.tensor(0.01, requires_grad=True)
    dequantize(W8.detach(), s, f32).sum().backward()
    torch.testing.assert_close(s.grad, W8.detach().float().sum())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: quantize(X, E4M3, rounding="torch"), ValueError, "'nearest', 'stochastic'"),
        (lambda: quantize(X, E4M3, scale=X[0]), RuntimeError, "scale has the shape"),
        (lambda: quantize(X, E4M3, scale=1, block=(1,)), RuntimeError, "scale has the shape"),
        (lambda: quantize(X, E4M3, scale=1j), TypeError, "scale must be real"),
        (
            lambda: quantize(X, E4M3, scale=torch.ones((), requires_grad=True)),
            RuntimeError,
            "scale requires grad",
        ),
        (lambda: quantize(X, E4M3, memory_format=torch.channels_last), RuntimeError, "rank 4"),
        (lambda: quantize(X.numpy(), E4M3), TypeError, "torch.from_numpy"),
        (lambda: fake_quantize(X.long(), E4M3), TypeError, "takes floats"),
        (lambda: fake_quantize(X, torch.half), ValueError, "int8, a signed float8"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()

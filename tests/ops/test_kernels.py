"""typedcopy.kernels on the CPU."""

from functools import partial

import numpy
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_checks import (
    check_element_kernel,
    check_rearranging,
    check_reduce,
    gradient_cases,
    leaves,
    parameters_of,
)
from oracle import assert_same
from torch.autograd import gradcheck, gradgradcheck

from typedcopy import kernels
from typedcopy.testing.places import Place
from typedcopy.testing.values import numbers

X = torch.arange(12.0).view(3, 4)
CASES = list(gradient_cases(kernels, torch.float64))


@settings(max_examples=250)
@given(st.data())
def test_element_kernels_match_eager(threads, data):
    check_element_kernel(Place(), data.draw, 120_000)


@given(st.data())
def test_rearranging_matches_eager(data):
    check_rearranging(Place(), data.draw, 20_000)


@given(st.data())
def test_reduce_matches_eager(threads, data):
    check_reduce(Place(), data.draw, 200_000)


@pytest.mark.parametrize("shape", [(1 << 22,), (3, 1 << 20), (1 << 20, 3)], ids=str)
def test_a_long_sum_is_accurate_and_the_same_on_any_threads(shape, threads):
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    x = x.t() if shape[-1] == 3 else x
    got = kernels.reduce(x)
    torch.testing.assert_close(got.double(), x.double().sum(-1), rtol=5e-7, atol=0)
    torch.set_num_threads(2)
    assert torch.equal(kernels.reduce(x), got)


def test_narrow_floats_accumulate_in_float():
    assert kernels.reduce(torch.ones(4096, dtype=torch.bfloat16)) == 4096
    bias = torch.zeros(1, dtype=torch.bfloat16, requires_grad=True)
    kernels.add(torch.ones(4096, dtype=torch.bfloat16), bias).sum().backward()
    assert bias.grad == 4096


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_gradcheck(case, dtype):
    function, sizes = gradient_cases(kernels, dtype)[case]
    assert gradcheck(function, leaves(sizes, dtype))
    if case in ("transpose", "stride", "inflate", "reduce"):
        assert gradgradcheck(function, leaves(sizes, dtype))


def test_a_second_derivative_raises_and_is_not_zero():
    (x,) = leaves([(3,)], torch.float32)
    (grad,) = torch.autograd.grad(kernels.mul(x, x).sum(), x, create_graph=True)
    assert torch.equal(grad, 2 * x)
    with pytest.raises(NotImplementedError, match="mul has no second derivative"):
        grad.sum().backward()


def test_gradients_that_torch_leaves_implicit():
    (x,) = leaves([(3, 2)], torch.float32)
    rows = torch.nn.functional.embedding(torch.tensor([1]), kernels.mul(x, alpha=3), sparse=True)
    (kernels.mul(x).sgn().sum() + rows.sum()).backward()
    assert x.grad.tolist() == [[0, 0], [3, 3], [0, 0]]


def test_only_what_a_gradient_reads_is_saved():
    x, y = leaves([(3,), (3,)], torch.float32)
    z = y * 1
    total, product = kernels.add(x, z, dtype=torch.half), kernels.mul(x, z)
    z += 1
    total.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_out_may_be_an_input_or_overlap_one():
    a = numbers(70_001, torch.float32)
    b, version = a.clone(), a._version
    kernels.add(a, a, 2, out=a)
    assert torch.equal(a, 2 * b + b) and a._version == version + 1
    b = a.clone()
    kernels.mul(a[:-1], a[:1], out=a[1:])
    assert torch.equal(a[1:], b[:-1] * b[:1])


def test_signatures_defaults_and_docstrings():
    assert (
        parameters_of(kernels.mul)
        == "(x, y=None, alpha=1, *, dtype=None, rounding='nearest', generator=None, out=None)"
    )
    assert all(getattr(kernels, name).__doc__.startswith("Returns") for name in kernels.__all__)
    assert torch.equal(kernels.mul(X, alpha=numpy.float32(2)), 2 * X)
    assert torch.equal(kernels.fma(z=X, y=X, x=X), X * X + X)
    assert kernels.add(X.t(), X.t()).stride() == X.t().stride()


def test_empty_tensors():
    x = torch.ones(3, 0, requires_grad=True)
    y = torch.ones(3, 1, requires_grad=True)
    assert kernels.reduce(x).tolist() == [0, 0, 0]
    assert kernels.reduce(x.t()).shape == (0,)
    assert kernels.inflate(x, (2, 2)).shape == (5, 0)
    kernels.mul(x, y).sum().backward()
    assert y.grad.tolist() == [[0], [0], [0]]


def test_misaligned_elements():
    x = torch.frombuffer(bytearray(16 * 100 + 1), dtype=torch.complex128, offset=1)
    values = numbers(100, torch.complex128)
    kernels.mul(values, out=x)
    assert_same(kernels.add(x, x), 2 * values)
    torch.testing.assert_close(kernels.reduce(x), values.sum())


def test_complex_division_neither_overflows_nor_hides_a_zero():
    x = torch.tensor([1e30 + 1e30j, 1 + 1j])
    y = torch.tensor([1e30 - 1e30j, 0])
    assert_same(kernels.div(x, y), x / y)


def freed():
    x = torch.ones(3, 4)
    x.untyped_storage().resize_(0)
    return x


LEAF = torch.ones(3, 4, requires_grad=True)
add = partial(kernels.add, X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: add(X.double()), RuntimeError, "y has the dtype torch.float64, but x has"),
        (lambda: kernels.add(X.int(), X), RuntimeError, "x has the dtype torch.int32, but add is"),
        (lambda: add(X.to("meta")), RuntimeError, "y is on the device meta, but x is on cpu"),
        (lambda: add(X.t()), RuntimeError, r"y has the shape \[4, 3\], which does not broadcast"),
        (lambda: add(X.to_sparse()), NotImplementedError, r"take y \(a sparse"),
        (lambda: add(freed()), RuntimeError, "y with sizes .* freed"),
        (lambda: add("2"), TypeError, "y must be a number or a Tensor, not str"),
        (lambda: add(X.numpy()), TypeError, "not numpy.ndarray; wrap it with torch.from_numpy"),
        (lambda: add(1j), ValueError, "y is .* torch.float32 cannot hold"),
        (lambda: kernels.add(1, 2), TypeError, "at least one input must be a Tensor"),
        (lambda: add(None), TypeError, "y must be a Tensor, not NoneType"),
        (lambda: add(X, beta=torch.ones(1)), TypeError, "beta must be a number or have rank 0"),
        (lambda: add(X, alpha=1j), ValueError, "alpha is .* torch.float32 cannot hold"),
        (lambda: add(X, gamma=1), TypeError, "gamma"),
        (lambda: add(X, dtype="half"), TypeError, "dtype must be a torch.dtype"),
        (lambda: add(X, dtype=torch.bits8), NotImplementedError, "dtype is torch.bits8"),
        (lambda: add(X, out=torch.ones(4)), RuntimeError, r"out has the shape \[4\]"),
        (lambda: add(X, out=X.half(), dtype=X.dtype), RuntimeError, "out has the dtype"),
        (lambda: add(X, out=torch.ones(4).expand(3, 4)), RuntimeError, "element of out"),
        (lambda: add(X, out=LEAF), RuntimeError, "out requires grad"),
        (lambda: add(LEAF, out=X.clone()), RuntimeError, "y requires grad, but out="),
        (lambda: add(LEAF, dtype=torch.int32), RuntimeError, "y requires grad, but a result"),
        (lambda: kernels.transpose(X, (0, 0)), ValueError, r"perm is \[0, 0\]"),
        (lambda: kernels.transpose(X, (0,)), ValueError, "perm is"),
        (lambda: kernels.stride(X, (1,)), ValueError, "steps is .* rank 2"),
        (lambda: kernels.stride(X, (1, 1.5)), TypeError, "each entry of steps must be an int"),
        (lambda: kernels.inflate(X, (1, 0)), ValueError, "steps is .* at least 1"),
        (lambda: kernels.inflate(X, (1, 2**62)), ValueError, "steps is .* too large"),
        (lambda: kernels.reduce(X[0, 0]), RuntimeError, "x has rank 0"),
        (lambda: kernels.reduce(X.long()), RuntimeError, "x has the dtype torch.int64"),
        (lambda: kernels.reduce(X, block_size=48), ValueError, "block_size must be a power"),
        (lambda: kernels.reduce(X, block_size=2048), ValueError, "block_size"),
        (lambda: kernels.reduce(X, coarsening=0), ValueError, "coarsening must be"),
        (lambda: torch.func.jvp(kernels.mul, (X,), (X,)), NotImplementedError, "forward AD"),
    ],
)
def test_errors_name_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_inference_tensor_as_out_is_left_untouched():
    with torch.inference_mode():
        out = torch.zeros(3, 4)
    with pytest.raises(RuntimeError, match="inference tensor"):
        kernels.add(X, X, out=out)
    assert not out.any()


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
def test_a_complex_product_rounds_each_of_its_real_ones(dtype):
    x, y = numbers(1000, dtype, 1), numbers(1000, dtype, 2)
    want = torch.complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)
    assert_same(kernels.mul(x, y), want)

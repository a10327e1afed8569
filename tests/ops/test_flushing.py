"""Fused casts and kernels under torch.set_flush_denormal(True). test_values.py has the copies."""

import pytest
import torch
from cast_checks import stochastic
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_checks import ARITY, EAGER, check_element_kernel, check_reduce
from oracle import assert_same, flushing, hard_values, name, natively

import typedcopy
from typedcopy.testing.fused_checks import (
    NARROW,
    QUANTIZED,
    check_convert,
    check_quantize,
    eager_convert,
    eager_quantize,
)
from typedcopy.testing.places import Place

WIDE = [torch.float32, torch.bfloat16, torch.float16, torch.float64]


@pytest.mark.parametrize(
    "check",
    [check_convert, check_quantize, check_element_kernel, check_reduce],
    ids=lambda c: c.__name__,
)
@settings(max_examples=40)
@given(st.data())
def test_properties_hold(check, data):
    with flushing():
        check(Place(), data.draw, 5000)


@pytest.mark.parametrize("scale", [1, 3e-41, 2e-38, 7e-36, 0.0037, 2e33])
@pytest.mark.parametrize("wide", WIDE, ids=name)
def test_scaling_gives_what_eager_torch_gives(wide, scale):
    for narrow in *QUANTIZED, torch.bfloat16:
        for src, dtype in (hard_values(wide), narrow), (hard_values(narrow), wide):
            with flushing(), natively():
                got = typedcopy.convert(src, dtype, scale=scale)
                want = eager_convert(src, dtype, scale, None)
            assert_same(got, want)


@pytest.mark.parametrize("dtype", QUANTIZED, ids=name)
def test_quantizing_tiny_values(dtype):
    x = (2.0 ** torch.arange(-149, -90.0))[:, None] * torch.linspace(-1, 1, 130)
    with flushing(), natively():
        results = typedcopy.quantize(x, dtype, block=(1, -1)), eager_quantize(x, dtype, (1, -1))
    for got, want in zip(*results):
        assert_same(got, want)


@pytest.mark.parametrize("kernel", EAGER)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name)
def test_kernels_give_what_eager_torch_gives(kernel, dtype):
    x, (tensors, scalars) = hard_values(dtype), ARITY[kernel]
    arguments = [*(x.roll(i) for i in range(tensors)), *[0.5] * scalars]
    with flushing(), natively():
        got, want = getattr(typedcopy.kernels, kernel)(*arguments), EAGER[kernel](*arguments)
    assert_same(got, want)


@pytest.mark.parametrize("dtype", NARROW, ids=name)
@pytest.mark.parametrize("src_dtype", [torch.float32, torch.float64], ids=name)
def test_rounding_changes_for_subnormals_alone(src_dtype, dtype):
    x = hard_values(src_dtype)
    normal = x[(x == 0) | ~(x.abs() < 2.0**-126)]
    subnormal = x[(x != 0) & (x.abs() < 2.0**-128)]

    def results(x):
        return [
            stochastic(typedcopy, x, dtype),
            typedcopy.convert(x, dtype, rounding="nearest", overflow="saturate"),
        ]

    want = results(normal), results(subnormal * 0)
    with flushing():
        got = results(normal), results(subnormal)
    for ours, right in zip(got[0], want[0]):
        assert_same(ours, right)
    for ours, right in zip(got[1], want[1]):
        assert torch.equal(ours.double(), right.double())

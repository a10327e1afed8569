"""Declared kernels and fused casts. The checks are those of the CPU."""

import pytest
import torch
from cast_checks import (
    INTEGERS,
    check_double_result,
    check_given_scales,
    check_learned_scales,
    check_nan_under_given_scales,
    check_nearest,
    check_overflow,
    check_stochastic_quantize,
    stochastic,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_checks import (
    EXAMPLES,
    OWN,
    check_element_kernel,
    check_examples,
    check_own_types_and_numbers,
    check_rearranging,
    check_reduce,
    gradient_cases,
    leaves,
)
from oracle import assert_same, name
from processes import run_python
from update_checks import UPDATES, check_gather_and_scatter, check_momentum, check_tracked

import typedcopy
from typedcopy.testing.fused_checks import NARROW, check_convert, check_quantize
from typedcopy.testing.values import numbers

CHECKS = [check_element_kernel, check_rearranging, check_reduce, check_convert, check_quantize]


@pytest.fixture(scope="session")
def examples(rig, tmp_path_factory):
    return rig.load(EXAMPLES, tmp_path_factory.mktemp("examples"))


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@settings(max_examples=120)
@given(st.data())
def test_kernels_match_eager(rig, check, data):
    check(rig, data.draw, 10_000)


@given(st.data())
def test_the_examples_match_eager(rig, examples, data):
    check_examples(rig, examples, data)


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", [torch.half, torch.float32, torch.cdouble], ids=name)
def test_runs_of_packets_with_a_ragged_end(rig, dtype):
    x = numbers(5003, dtype)
    got = rig.library.kernels.mul(rig.put(x), alpha=3)
    assert_same(rig.get(got), typedcopy.kernels.mul(x, alpha=3))


@pytest.mark.parametrize("block_size", [32, 64, 128, 256, 512, 1024])
@pytest.mark.parametrize("coarsening", [1, 4, pytest.param(7, marks=pytest.mark.sanitized), 1024])
def test_reduce_with_any_launch(rig, block_size, coarsening):
    for shape in (1, 1 << 16), (5, 4100), (37, 129), (300, 8):
        x = (numbers(shape[0] * shape[1], torch.float32) * 4).round()
        got = rig.library.kernels.reduce(rig.put(x).view(shape), block_size, coarsening)
        assert torch.equal(rig.get(got), x.view(shape).sum(-1))


def assert_same_gradients(rig, on_cpu, on_device, sizes, dtype):
    """gradcheck needs more of torch than an emulated device has. It vouches for the CPU's."""
    inputs = leaves(sizes, dtype)
    placed = [rig.put(x.detach().view(-1)).view(x.shape).requires_grad_() for x in inputs]
    result = on_cpu(*inputs)
    grad = numbers(result.numel(), dtype, seed=9)
    want = torch.autograd.grad(result, inputs, grad.view(result.shape))
    got = torch.autograd.grad(on_device(*placed), placed, rig.put(grad).view(result.shape))
    dense = (rig.library.to(g, copy=True, memory_format=torch.contiguous_format) for g in got)
    torch.testing.assert_close(tuple(map(rig.get, dense)), want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex128], ids=name)
@pytest.mark.parametrize("case", gradient_cases(typedcopy.kernels, torch.float32))
def test_gradients(rig, case, dtype):
    on_cpu, sizes = gradient_cases(typedcopy.kernels, dtype)[case]
    assert_same_gradients(
        rig, on_cpu, gradient_cases(rig.library.kernels, dtype)[case][0], sizes, dtype
    )


@pytest.mark.sanitized
def test_gradients_of_the_examples(rig, examples):
    for kernel, sizes in ("laplacian", [(20, 30)]), ("scaled_add", [(20, 30), (30,)]):
        function = getattr(examples, kernel)
        assert_same_gradients(rig, function, function, sizes, torch.float64)


@pytest.mark.parametrize("dtype", NARROW + INTEGERS, ids=name)
def test_rounding_and_overflow(rig, dtype):
    for src_dtype in torch.float64, torch.float32, torch.uint64:
        check_nearest(rig, src_dtype, dtype)
        check_overflow(rig, src_dtype, dtype, "torch")


@pytest.mark.parametrize("dtype", NARROW, ids=name)
def test_a_double_result_is_cast_as_torch_casts(rig, dtype):
    check_double_result(rig, dtype)


@pytest.mark.parametrize("dtype", NARROW, ids=name)
def test_stochastic_rounding_has_the_cpus_bits(rig, dtype):
    x = numbers(60 * 70, torch.float32)
    options = {"scale": torch.tensor(0.3)}  # on the CPU, as torch allows for rank 0
    got = stochastic(rig.library, rig.put(x).view(60, 70).t(), dtype, **options)
    assert_same(rig.get(got), stochastic(typedcopy, x.view(60, 70).t(), dtype, **options))


def test_a_lone_scale_on_the_cpu_is_read_at_the_call(rig):
    scale, x = rig.place(torch.full((1,), 2.0), "pinned")[0], rig.put(torch.ones(3))
    rig.stall()
    results = rig.library.convert(x, scale=scale), rig.library.dequantize(x, scale, x.dtype)
    scale.fill_(5)
    assert [rig.get(result).tolist() for result in results] == [[2, 2, 2]] * 2
    rig.library.convert(x, scale=scale.requires_grad_()).backward(x)
    assert scale.grad == 3


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn], ids=name)
def test_the_options_of_quantize(rig, dtype):
    check_given_scales(rig, dtype)
    check_nan_under_given_scales(rig, dtype)
    check_learned_scales(rig, dtype)
    check_stochastic_quantize(rig, dtype, (40, 101))
    x = numbers(5003, torch.bfloat16)
    got = rig.library.fake_quantize(rig.put(x), dtype, block=(32,))
    assert_same(rig.get(got), typedcopy.fake_quantize(x, dtype, block=(32,)))


@pytest.fixture(scope="module")
def updating(rig, tmp_path_factory):
    return rig.load(UPDATES, tmp_path_factory.mktemp("updates"))


@settings(max_examples=40)
@given(st.data())
def test_kernels_that_update(rig, updating, data):
    check_momentum(rig, updating, data.draw, 20_000)
    check_tracked(rig, updating, data.draw, 20_000)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.bfloat16], ids=name)
def test_a_gather_and_a_scatter(rig, updating, dtype):
    check_gather_and_scatter(rig, updating, dtype)


def test_inputs_of_their_own_types_and_numbers(rig, tmp_path):
    check_own_types_and_numbers(rig, rig.load(OWN, tmp_path))


def test_a_wrong_index_is_caught(emulated, tmp_path):
    """On a GPU, a trap ends the use of it in that process. So this has a process of its own."""
    run_python(f"""
        import kernel_checks, pytest, rigs, torch
        rig = rigs.Emulated()
        own, table = rig.load(kernel_checks.OWN, {str(tmp_path)!r}), rig.put(torch.ones(12))
        own.take(table.view(3, 4), rig.put(torch.tensor([0, -1])))
        with pytest.raises(RuntimeError, match="index -1 is out of bounds"):
            rig.synchronize()
    """)


def test_a_wrong_device_names_the_argument(rig):
    x = torch.ones(3)
    with pytest.raises(RuntimeError, match="y is on the device cpu, but x is on"):
        rig.library.kernels.add(rig.put(x), x)
    with pytest.raises(RuntimeError, match="out is on the device cpu, but src is on"):
        rig.library.convert(rig.put(x), scale=2, out=x)


def test_nothing_waits_for_the_device(emulated):
    library, x = emulated.library, emulated.put(torch.ones(1 << 16))
    waits = emulated.state.waits
    library.kernels.reduce(library.kernels.fma(x, x, x))
    library.dequantize(*library.quantize(x, torch.int8), torch.half)
    assert emulated.state.waits == waits

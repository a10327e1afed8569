"""The shipped block formats, against their definitions. test_format_peers.py has their peers."""

import inspect
import math
import pickle

import pytest
import torch
from format_checks import SCALE_CHECKS, SHIPPED, check_stochastic, check_ties, seeded
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_same, flushing, name
from processes import run_python

from typedcopy import formats
from typedcopy.formats import int4, int4_affine, mxfp4, mxfp8, nvfp4
from typedcopy.testing import format_oracle as oracle
from typedcopy.testing.format_checks import DTYPES, LAYOUT_CHECKS, RULES, assert_same_parts
from typedcopy.testing.places import Place
from typedcopy.testing.values import weights

bf16, f32, u8 = torch.bfloat16, torch.float32, torch.uint8


@pytest.fixture(params=SHIPPED)
def format(request):
    return SHIPPED[request.param]


@pytest.fixture
def codec(format):
    return getattr(formats, format.name)


@pytest.mark.parametrize("check", LAYOUT_CHECKS, ids=lambda f: f.__name__)
@settings(max_examples=120)
@given(st.sampled_from(list(SHIPPED.values())), st.data())
def test_random_layouts(check, format, data):
    check(Place(), format, data.draw, 30_000)


def test_ties(format):
    check_ties(Place(), format)


@pytest.mark.parametrize("dtype", [torch.half, bf16], ids=name)
@pytest.mark.parametrize("g", [1e-39, 1e-6, 0.0123, 1.0, 1e35])
def test_each_16_bit_value_under_each_scale(dtype, g):
    """Vector kernels find these codes among thresholds, which they keep from call to call."""
    scales = torch.arange(1, 127, dtype=u8).view(torch.float8_e4m3fn).float()
    peaks = (scales * g * 6).clamp(max=torch.finfo(dtype).max).to(dtype)[:, None, None]
    steps = torch.arange(15 * (48 if dtype is bf16 else 330), dtype=torch.int16).view(-1, 15)
    below = (peaks.view(torch.int16) - steps).clamp(min=0).view(dtype)
    x = torch.cat([peaks.expand(-1, len(steps), 1), -below], -1)
    want = oracle.quantize(SHIPPED["nvfp4"], x, global_scale=g)
    assert_same_parts(Place(), nvfp4.quantize(x, global_scale=g), want)


@pytest.mark.parametrize("dtype", [torch.half, bf16], ids=name)
@pytest.mark.parametrize("format", ["int4", "int4_affine"])
@pytest.mark.parametrize("size", [2.0**-20, 1.0])
def test_16_bit_values_at_each_tie_of_each_scale(dtype, format, size):
    """Vector kernels take these quotients from one product with the reciprocal."""
    peaks = (torch.linspace(8, 16, 2048) * size).to(dtype)[:, None]
    ends = torch.cat([peaks, peaks * -0.3], -1)
    scales = oracle.quantize(SHIPPED[format], ends, block=2)[1].float()
    ties = ((torch.arange(-15, 15) + 0.5) * scales).to(dtype).view(torch.int16)
    near = torch.cat([ties + step for step in (-1, 0, 1)], -1).view(dtype).nan_to_num(0)
    x = torch.cat([ends.repeat(1, 19), near.clamp(ends[:, 1:], peaks)], -1)
    assert_same_parts(
        Place(), getattr(formats, format).quantize(x), oracle.quantize(SHIPPED[format], x)
    )


def test_stochastic_rounding(format):
    check_stochastic(Place(), format)


def test_the_mean_of_a_value_that_the_nearest_scale_would_saturate(codec):
    x = torch.full((2000, 128), 7.9)
    mean = codec.fake_quantize(x, rounding="stochastic", generator=seeded(0)).double().mean()
    assert mean.item() == pytest.approx(7.9, abs=0.01)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
@pytest.mark.parametrize("check", SCALE_CHECKS, ids=lambda f: f.__name__)
def test_the_choice_of_scales(check, format, dtype):
    check(Place(), format, dtype)


def test_the_search_gains_nearly_as_much_as_trying_every_scale():
    x = torch.randn(64, 256, generator=torch.Generator().manual_seed(0))
    codes, usual, g = nvfp4.quantize(x)

    def errors(*parts):
        return (nvfp4.dequantize(*parts, f32) - x).square().unflatten(1, (-1, 16)).sum(2)

    each = (torch.full(usual.shape, code, dtype=u8).view(usual.dtype) for code in range(1, 127))
    best = torch.stack([errors(*nvfp4.quantize(x, global_scale=g, scales=s)) for s in each]).amin(0)
    plain, searched = errors(codes, usual, g), errors(*nvfp4.quantize(x, search=True))
    assert (searched <= 1.0001 * plain).all()
    assert (plain - searched).sum() > 0.9 * (plain - best).sum()


def test_an_extreme_of_int4_lands_on_a_code():
    x = torch.tensor([[-8.0, 3], [7, -1], [-16, 14], [-4, 7]])
    assert int4.quantize(x, block=2)[1].view(-1).tolist() == [1, 1, 2, 1]
    assert torch.equal(int4.fake_quantize(x, block=2), x)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_the_default_dtype_of_decoding(format, codec, dtype):
    got = codec.dequantize(*codec.quantize(torch.ones(128, dtype=dtype)))
    assert got.dtype == (bf16 if format.scale else dtype)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_many_tiles(format, codec, is_transposed, threads):
    x = weights(2 * 300 * 640, bf16, is_hard=not format.has_global_scale).view(2, 300, 640)
    x = x.mT.contiguous().mT if is_transposed else x
    parts = codec.quantize(x)
    assert_same_parts(Place(), parts, oracle.quantize(format, x))
    want = oracle.dequantize(format, *parts, dtype=bf16)
    assert_same(codec.dequantize(*parts, out=torch.empty_like(x)), want)
    assert_same(codec.fake_quantize(x), want)


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_the_global_scale_sees_every_element(dtype):
    for place in *range(0, 70_000, 2503), -1:
        x = torch.ones(70_000, dtype=dtype)
        x[place] = -2688
        assert nvfp4.quantize(x)[2] == 1
        x[place] = math.nan
        assert nvfp4.quantize(x)[2].isnan()


def test_random_choices_do_not_depend_on_threads_or_dtype(threads):
    x = weights(300 * 640, bf16).view(300, 640)
    got = mxfp4.quantize(x, rounding="stochastic", generator=seeded(0))
    torch.set_num_threads(2)
    want = mxfp4.quantize(x.float(), rounding="stochastic", generator=seeded(0))
    assert_same_parts(Place(), got, want)


@pytest.mark.parametrize("layout", ["plain", "transposed", "unaligned"])
def test_a_result_that_is_written_past_the_cache(layout, threads):
    parts = mxfp4.quantize(weights(96 * 4096, f32).view(96, 4096))
    want = mxfp4.dequantize(*parts, f32)
    codes, scales = (part.view(u8).repeat(30, 1) for part in parts)
    flat = torch.zeros(30 * want.numel() + 1)
    out = flat[1:] if layout == "unaligned" else flat[:-1]
    out = out.view(4096, -1).t() if layout == "transposed" else out.view(-1, 4096)
    mxfp4.dequantize(codes, scales, out=out)
    assert (out.unflatten(0, (30, 96)) == want).all()


def test_no_temporary_grows_with_the_tensor():
    script = """
        import resource, torch
        from typedcopy.formats import int4_affine, nvfp4
        x, out = torch.ones(4096, 8192).t(), torch.ones(4096, 8192).t()
        def calls(x, out):
            for codec in int4_affine, nvfp4:
                codec.dequantize(*codec.quantize(x, rounding="stochastic"), out=out)
        calls(x[:256], out[:256])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        calls(x, out)
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
    """
    # In MiB. The codes are 16 and their scales 2; a copy of either tensor would be 128.
    assert int(run_python(inspect.cleandoc(script), MALLOC_MMAP_THRESHOLD_="65536").stdout) < 26


@pytest.mark.parametrize("shape", [(0,), (0, 128), (3, 0), (2, 0, 256)], ids=str)
def test_empty(format, codec, shape):
    x = torch.empty(shape, dtype=torch.half)
    parts = codec.quantize(x)
    assert parts[1].shape == (*shape[:-1], shape[-1] // format.block)
    assert codec.dequantize(*parts).shape == codec.fake_quantize(x).shape == shape
    assert not format.has_global_scale or parts[2] == 0


def test_views_that_repeat_or_negate(format, codec):
    row = weights(256, f32)
    want = oracle.quantize(format, row.repeat(3, 1))
    assert_same_parts(Place(), codec.quantize(row.expand(3, 256)), want)
    assert_same_parts(Place(), codec.quantize(torch._neg_view(-row.repeat(3, 1))), want)
    repeated = [part[0].expand_as(part) if part.dim() else part for part in want]
    assert_same(codec.dequantize(*repeated, dtype=f32), oracle.dequantize(format, *want))


def test_out_may_hold_the_codes():
    out = torch.zeros(4, 256)
    codes, scales = mxfp8.quantize(weights(1024, f32).view(4, 256))
    within = out.view(u8)[:, :256].copy_(codes.view(u8))
    assert_same(mxfp8.dequantize(within, scales, out=out), mxfp8.dequantize(codes, scales, f32))


def test_a_block_for_each_row():
    x = weights(3 * 100_002, f32).view(3, -1)
    got = int4_affine.quantize(x, block=-1)
    assert_same_parts(Place(), got, oracle.quantize(SHIPPED["int4_affine"], x, block=100_002))


def test_flushing_leaves_no_trace():
    codes, scales = torch.full((16,), 0x11, dtype=u8), torch.tensor([1], dtype=u8)
    with flushing():
        assert (mxfp4.dequantize(codes, scales).view(torch.int16) == 0).all()
    assert (mxfp4.dequantize(codes, scales) == 2.0**-127).all()


# The special values, as the docs' table has them.


def block_with(value, dtype=f32):
    """Two rows. The first element of the first is the value."""
    x = torch.ones(2, 128, dtype=dtype)
    x[0, 0] = value
    return x


@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_zeros(format, codec, dtype):
    x = block_with(0, dtype)
    x[0] = 0
    parts = codec.quantize(x)
    scale = {"mxfp4": 2.0**-127, "mxfp8": 2.0**-127, "nvfp4": 2.0**-9}
    assert parts[1][0, 0].float() == scale.get(format.name, torch.finfo(dtype).eps)
    assert (codec.dequantize(*parts)[0] == 0).all()
    assert (codec.fake_quantize(x * 0) == 0).all()


@pytest.mark.parametrize("rounding", ["nearest", "stochastic"])
@pytest.mark.parametrize("dtype", DTYPES, ids=name)
def test_a_nan_never_passes_as_a_number(format, codec, dtype, rounding):
    for value in math.nan, -math.nan:
        is_nan = codec.fake_quantize(block_with(value, dtype), rounding=rounding).isnan().view(-1)
        spoilt = 256 if format.has_global_scale else format.block
        assert is_nan[:spoilt].all() and not is_nan[spoilt:].any()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("codec", [mxfp4, mxfp8], ids=repr)
def test_infinity_comes_back_from_a_power_of_two(codec, rule):
    got = codec.fake_quantize(block_with(-math.inf), scale_rounding=rule)[0]
    assert got[0] == -math.inf and (got[1:32] == 0).all() and (got[32:] == 1).all()


def test_infinity_with_other_scales():
    x = block_with(math.inf)
    for codec in int4, int4_affine:
        assert codec.fake_quantize(x).isnan().all(1).tolist() == [True, False]
    assert nvfp4.fake_quantize(x).isnan().all()
    assert nvfp4.fake_quantize(x, global_scale=0.5)[0, 0] == 1344
    assert nvfp4.quantize(x)[2].isnan()
    assert nvfp4.fake_quantize(block_with(math.nan), global_scale=0.5).isnan().sum() == 16


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("codec", "top"), [(mxfp4, 2), (mxfp8, 8)], ids=repr)
def test_powers_of_two_at_both_ends(codec, top, rule):
    x = torch.tensor([2.0**-130, 2.0**-149, math.inf])[:, None].repeat(1, 32)
    scales = codec.quantize(x, scale_rounding=rule)[1].view(u8)
    assert scales.view(-1).tolist() == [0, 0, 127 + 128 - top]


def test_a_global_scale_of_0_does_not_wipe_a_block_in_silence():
    x = torch.ones(2, 16)
    x[0] = 0
    assert nvfp4.quantize(x, global_scale=0.0)[1].float().isnan().tolist() == [[False], [True]]


@pytest.mark.parametrize("value", [math.nan, math.inf, -1.0])
def test_a_global_scale_that_is_no_scale(value):
    x = block_with(1)
    assert nvfp4.fake_quantize(x, global_scale=torch.tensor(value)).isnan().all()
    with pytest.raises(ValueError, match=r"global_scale is .*, but must be a finite float32"):
        nvfp4.quantize(x, global_scale=value)


def test_the_smallest_and_the_largest_scales():
    codes = torch.full((3, 16), 0x72, dtype=u8)  # 1, then 6
    got = mxfp4.dequantize(codes, torch.tensor([[0], [254], [255]], dtype=u8), f32)[:, :2]
    assert got[:2].tolist() == [[2.0**-127, 6 * 2.0**-127], [2.0**127, math.inf]]
    assert got[2].isnan().all()
    tiny = torch.full((32,), 3 * 2.0**-127)
    assert torch.equal(mxfp4.fake_quantize(tiny), tiny)


# The interface.


def test_signatures_and_docstrings():
    def parameters(function):
        return [f"{p.name}={p.default}" if p.default is not p.empty else p.name
                for p in inspect.signature(function).parameters.values()]  # fmt: skip

    random = ["rounding=nearest", "generator=None"]
    assert formats.__all__ == ["mxfp4", "mxfp8", "nvfp4", "int4", "int4_affine"]
    assert parameters(mxfp4.quantize) == ["src", "scale_rounding=None", *random, "scales=None"]
    assert parameters(nvfp4.fake_quantize) == ["src", "global_scale=None", "search=False", *random]
    assert parameters(int4.quantize) == ["src", "block=None", *random, "scales=None"]
    assert parameters(int4_affine.dequantize)[2:] == ["zero_points", "dtype=None", "out=None"]
    assert "`(codes, scales, global_scale)`" in nvfp4.quantize.__doc__
    assert "inverse_global_scale" in nvfp4.dequantize.__doc__
    assert "inverse_global_scale" not in mxfp4.dequantize.__doc__


def test_pickle():
    x = weights(64, f32)
    assert_same(pickle.loads(pickle.dumps(mxfp4)).fake_quantize(x), mxfp4.fake_quantize(x))
    assert_same(pickle.loads(pickle.dumps(nvfp4.fake_quantize))(x), nvfp4.fake_quantize(x))


def test_the_gradient_passes_straight_through(codec):
    x, grad = weights(256, bf16).requires_grad_(), weights(256, bf16, seed=1)
    codec.fake_quantize(x).backward(grad)
    assert torch.equal(x.grad, grad)


X, CODES, SCALES = torch.ones(2, 64), torch.ones(2, 32, dtype=u8), torch.ones(2, 2, dtype=u8)
E4M3, LEAF = torch.ones(2, 4).to(torch.float8_e4m3fn), torch.ones(2, 2, requires_grad=True)
MISTAKES = {
    r"\[2, 40\], but its last dimension must be a multiple of 32": lambda: mxfp4.quantize(
        X[:, :40]
    ),
    "multiple of 128, the size of int4's blocks": lambda: int4.fake_quantize(X),
    "block is 0, but must be at least 1": lambda: int4.quantize(X, block=0),
    "block is 1, but int4 has two codes in a byte": lambda: int4.quantize(X, block=1),
    "the last dimension of src is 5, but": lambda: int4.quantize(X[:, :5], block=-1),
    r"at most 2\^30": lambda: int4.quantize(X, block=2**40),
    "block must be an int": lambda: int4.quantize(X, block=(1, 32)),
    "unexpected keyword argument 'block'": lambda: mxfp4.quantize(X, block=32),
    "src has rank 0": lambda: mxfp8.quantize(X[0, 0]),
    "src has the dtype torch.float64, but nvfp4 takes": lambda: nvfp4.quantize(X.double()),
    "scale_rounding must be one of 'floor'": lambda: mxfp4.quantize(X, scale_rounding="up"),
    "rounding must be one of 'nearest'": lambda: mxfp4.quantize(X, rounding="floor"),
    "it is one number for the whole tensor": lambda: nvfp4.quantize(X, global_scale=X[0]),
    "global_scale has the dtype torch.uint8": lambda: nvfp4.quantize(X, global_scale=CODES[0, 0]),
    r"scales has the shape \[2, 1\], .* need \[2, 2\]": lambda: mxfp4.dequantize(
        CODES, SCALES[:, :1]
    ),
    r"scales has the shape \[4\], .* need \[2, 2\]": lambda: mxfp4.dequantize(
        CODES, SCALES.view(4)
    ),
    r"hold \[2, 40\] values, but the last": lambda: mxfp4.dequantize(CODES[:, :20], SCALES),
    "must differ only in the last dimension": lambda: int4.dequantize(CODES, X[:, :3]),
    r"scales has the shape \[1, 2\]": lambda: int4.dequantize(CODES, X[:1, :2]),
    r"scales has the shape \[2, 0\]": lambda: int4.dequantize(CODES, X[:, :0]),
    "by the shapes, a block has the size 1": lambda: int4.dequantize(CODES, X),
    "codes has the dtype torch.float32": lambda: mxfp4.dequantize(X, SCALES),
    "codes has the dtype torch.float8_e4m3fn": lambda: mxfp4.dequantize(E4M3, SCALES),
    "but mxfp4 takes torch.float8_e8m0fnu": lambda: mxfp4.dequantize(CODES, SCALES.float()),
    "scales has the dtype torch.uint8, but int4": lambda: int4.dequantize(CODES, SCALES),
    "zero_points has the dtype": lambda: int4_affine.dequantize(CODES, X[:, :2], SCALES),
    "zero_points has the shape": lambda: int4_affine.dequantize(CODES, X[:, :2], CODES.char()),
    "nvfp4 needs global_scale": lambda: nvfp4.dequantize(CODES, E4M3),
    "not both": lambda: nvfp4.dequantize(CODES, E4M3, 1.0, inverse_global_scale=1.0),
    "decodes to .* not torch.float64": lambda: mxfp4.dequantize(CODES, SCALES, torch.float64),
    r"out has the shape \[64, 2\]": lambda: mxfp4.dequantize(CODES, SCALES, out=X.t()),
    r"scales has the shape \[2, 1\], but src .* needs \[2, 2\]": lambda: mxfp4.quantize(
        X, scales=SCALES[:, :1]
    ),
    "does not cut src": lambda: int4.quantize(X, scales=X[:, :3]),
    "scales and zero_points together": lambda: int4_affine.quantize(X, scales=X[:, :2]),
    "needs the global_scale that": lambda: nvfp4.quantize(X, scales=E4M3),
    "under which elements saturate": lambda: nvfp4.quantize(X, search=True, rounding="stochastic"),
    "but scales are given": lambda: mxfp4.quantize(X, scales=SCALES, scale_rounding="ceil"),
    "src requires grad": lambda: int4.quantize(LEAF, block=2),
    "scales requires grad": lambda: int4.dequantize(CODES, LEAF),
    "global_scale requires grad": lambda: nvfp4.fake_quantize(X, global_scale=LEAF[0, 0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        MISTAKES[message]()
    assert (X == 1).all()

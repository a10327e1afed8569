"""Block formats. The checks are those of the CPU."""

import itertools

import format_oracle as oracle
import pytest
import torch
from format_checks import (
    DTYPES,
    LAYOUT_CHECKS,
    OWN,
    OWN_FORMATS,
    SCALE_CHECKS,
    SHIPPED,
    assert_same_parts,
    check_stochastic,
    check_ties,
    put,
    weights,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_checks import Host
from oracle import assert_same

import typedcopy

FORMATS = SHIPPED | OWN


@pytest.fixture(scope="session")
def formats(rig, tmp_path_factory):
    return rig.load(OWN_FORMATS, tmp_path_factory.mktemp("formats")).formats


@pytest.mark.parametrize("check", LAYOUT_CHECKS, ids=lambda f: f.__name__)
@settings(max_examples=150)
@given(st.sampled_from(list(FORMATS.values())), st.data())
def test_random_layouts(rig, formats, check, format, data):
    check(rig, formats, format, data, 10_000)


@pytest.mark.parametrize("name", FORMATS)
def test_ties(rig, formats, name):
    check_ties(rig, formats, FORMATS[name])


@pytest.mark.parametrize("check", SCALE_CHECKS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("name", FORMATS)
def test_the_choice_of_scales(rig, formats, name, check):
    check(rig, formats, FORMATS[name], torch.bfloat16)


@pytest.mark.sanitized
@pytest.mark.parametrize("name", SHIPPED)
def test_each_kernel_with_a_ragged_end(rig, name):
    """For integers, with blocks that take one thread, several, and several turns of each."""
    format, codec = SHIPPED[name], getattr(rig.library.formats, name)
    lengths = [6, 16, 48, 1040] if format.has_integers else [format.block]
    for length, dtype in itertools.product(lengths, DTYPES):
        x = weights(67 * length, dtype, is_hard=not format.has_global_scale)
        options = {"block": length} if format.has_integers else {}
        got, want = codec.quantize(put(rig, x), **options), oracle.quantize(format, x, **options)
        assert_same_parts(rig, got, want)
        restored = rig.get(codec.dequantize(*got, dtype))
        assert_same(restored, oracle.dequantize(format, *want, dtype=dtype))


@pytest.mark.parametrize(
    "name", [pytest.param("mxfp8", marks=pytest.mark.sanitized), "nvfp4", "int4_affine", "listed"]
)
def test_stochastic_rounding_has_the_bits_of_the_cpu(rig, formats, name):
    got = check_stochastic(rig, formats, FORMATS[name])
    assert_same_parts(Host(), got, check_stochastic(Host(), formats, FORMATS[name]))


def test_a_transposed_result_of_several_tiles(rig):
    parts = oracle.quantize(SHIPPED["mxfp4"], weights(7 * 4096, torch.bfloat16).view(7, 4096))
    parts = [part.view(torch.uint8).repeat(300, 1) for part in parts]
    out = put(rig, torch.zeros(4096, 2100, dtype=torch.bfloat16)).t()
    rig.library.formats.mxfp4.dequantize(*(put(rig, part) for part in parts), out=out)
    assert_same(rig.get(out), typedcopy.formats.mxfp4.dequantize(*parts))


def test_nothing_waits_for_the_device(emulated):
    x, nvfp4 = put(emulated, weights(4096, torch.half)), emulated.library.formats.nvfp4
    with emulated.setting("is_capturing", 1):
        waits = emulated.state.waits
        got = nvfp4.dequantize(*nvfp4.quantize(x), torch.half)
        assert emulated.state.waits == waits
    assert_same(emulated.get(got), typedcopy.formats.nvfp4.fake_quantize(emulated.get(x)))

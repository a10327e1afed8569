"""Block formats. The checks are those of the CPU."""

import copy
import itertools

import pytest
import torch
from format_checks import OWN, OWN_FORMATS, SCALE_CHECKS, SHIPPED, check_stochastic, check_ties
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_same

import typedcopy
from typedcopy.testing import format_oracle as oracle
from typedcopy.testing.format_checks import DTYPES, LAYOUT_CHECKS, assert_same_parts, put
from typedcopy.testing.places import Place
from typedcopy.testing.values import weights

FORMATS = SHIPPED | OWN


@pytest.fixture(scope="session")
def place(rig, tmp_path_factory):
    """The device, with the tests' own formats beside the shipped ones."""
    place = copy.copy(rig)
    place.library = rig.load(OWN_FORMATS, tmp_path_factory.mktemp("formats"))
    return place


@pytest.mark.parametrize("check", LAYOUT_CHECKS, ids=lambda f: f.__name__)
@settings(max_examples=150)
@given(st.sampled_from(list(FORMATS.values())), st.data())
def test_random_layouts(place, check, format, data):
    check(place, format, data.draw, 10_000)


@pytest.mark.parametrize("name", FORMATS)
def test_ties(place, name):
    check_ties(place, FORMATS[name])


@pytest.mark.parametrize("check", SCALE_CHECKS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("name", FORMATS)
def test_the_choice_of_scales(place, name, check):
    check(place, FORMATS[name], torch.bfloat16)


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
def test_stochastic_rounding_has_the_bits_of_the_cpu(place, name):
    got = check_stochastic(place, FORMATS[name])
    on_cpu = Place(library=place.library)
    assert_same_parts(on_cpu, got, check_stochastic(on_cpu, FORMATS[name]))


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

"""Block formats that a user declares."""

import pickle

import pytest
import torch
from format_checks import NF4, OWN, OWN_FORMATS, SCALE_CHECKS, check_stochastic, check_ties
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_same

import typedcopy
from typedcopy.codegen.read import load
from typedcopy.codegen.read.document import DeclarationError
from typedcopy.codegen.write import emit
from typedcopy.testing.format_checks import DTYPES, LAYOUT_CHECKS
from typedcopy.testing.places import Place
from typedcopy.testing.values import weights


@pytest.fixture(scope="module")
def formats():
    return typedcopy.load(OWN_FORMATS).formats


@pytest.fixture(scope="module")
def place():
    return Place(library=typedcopy.load(OWN_FORMATS))


@pytest.mark.parametrize("check", LAYOUT_CHECKS, ids=lambda f: f.__name__)
@settings(max_examples=100)
@given(st.sampled_from(list(OWN.values())), st.data())
def test_random_layouts(place, check, format, data):
    check(place, format, data.draw, 10_000)


@pytest.mark.parametrize("check", [check_ties, check_stochastic], ids=lambda f: f.__name__)
@pytest.mark.parametrize("name", OWN)
def test_rounding(place, name, check):
    check(place, OWN[name])


@pytest.mark.parametrize("check", SCALE_CHECKS, ids=lambda f: f.__name__)
@pytest.mark.parametrize("name", OWN)
def test_the_choice_of_scales(place, name, check):
    for dtype in DTYPES:
        check(place, OWN[name], dtype)


def test_a_table_rounds_as_a_float_does_in_vectors_too():
    format = load.load(NF4).formats[0]
    check_ties(Place(library=typedcopy.load(NF4)), format)
    check_stochastic(Place(library=typedcopy.load(NF4)), format)


def test_a_module_has_the_shipped_formats_too(formats):
    x = weights(64, torch.half)
    assert_same(formats.nvfp4.fake_quantize(x), typedcopy.formats.nvfp4.fake_quantize(x))


def test_a_doc_stays_text(formats):
    assert formats.wide_range.__doc__.startswith('Text like """ or \\N{ or */ or ${name} stays')


def test_pickle_and_compile(formats):
    x, function = weights(96, torch.float32), formats.wide_range.fake_quantize
    assert_same(pickle.loads(pickle.dumps(function))(x), function(x))
    assert_same(torch.compile(function, backend="aot_eager", fullgraph=True)(x), function(x))


def declare(tmp_path, text):
    (tmp_path / "own.yaml").write_text(text)
    return tmp_path / "own.yaml"


KERNEL = "kernels: {formats: {inputs: [x], types: [Float], forward: x + 1}}\n"


def test_a_kernel_named_formats_keeps_its_name(tmp_path):
    assert typedcopy.load(declare(tmp_path, KERNEL)).formats(torch.ones(1)) == 2


def test_a_shipped_format_can_be_declared_again_under_any_name(tmp_path):
    text = "formats: {INT_MAX: {Element: float4_e2m1fn, Block: 0x20, Scale: torch.float8_e8m0fnu}}"
    own, shipped = (emit.emit(load.load(p)) for p in (declare(tmp_path, text), load.SHIPPED))
    facts = own["formats.cpp"].partition("struct format_INT_MAX")[2].partition("extern")[0]
    assert "length = 32" in facts and f"struct format_mxfp4{facts}" in shipped["formats.cpp"]


def test_no_format_is_named_in_hand_written_code():
    names = [format.name for format in load.load().formats]
    for path in (p for p in load.SOURCES.rglob("*") if p.suffix in (".h", ".cpp", ".cuh")):
        assert not [name for name in names if name in path.read_text().lower()], path


def format_with(element="Int4", block=32, scale="Half", more=""):
    return f"formats:\n  mine: {{element: {element}, block: {block}, scale: {scale}, {more}}}\n"


def table(*values):
    return f"{{kind: table, values: [{', '.join(map(str, values))}]}}"


IMPOSSIBLE = {
    "2: mine lacks the key 'scale'": "formats:\n  mine: {element: Int4, block: 2}",
    "did you mean 'Float4_e2m1fn'": format_with("Float4_e2m1"),
    "did you mean 'zero_point'": format_with(more="zero_points: true"),
    "Half cannot be an element": format_with("Half"),
    "Float8_e8m0fnu cannot be an element": format_with("Float8_e8m0fnu"),
    "Float4_e2m1fn_x2 cannot be an element; .* Float4_e2m1fn": format_with("float4_e2m1fn_x2"),
    "has 6 bits": format_with("{kind: float, exponent_bits: 3, mantissa_bits: 2}"),
    "or list its values": format_with("{kind: float, exponent_bits: 3, mantissa_bits: 0}"),
    "bias must be": format_with("{kind: float, exponent_bits: 2, mantissa_bits: 1, bias: 200}"),
    "offset must be 8, or 0": format_with("{kind: signed, offset: 7}"),
    "16 entries, not 3": format_with(table(1, 2, 3)),
    "values must be real numbers .* not '.nan'": format_with(table(*range(15), ".nan")),
    "values are all 0": format_with(table(*[0] * 16)),
    "block must be even": format_with(block=7),
    "block must be from 1": format_with(block=0),
    "Double cannot be a scale": format_with(scale="Double"),
    "Char cannot be a scale": format_with(scale="Char"),
    "elements that share a byte": format_with("Char", more="nibble_order: low_first"),
    "global_scale is for a scale of one byte": format_with(more="global_scale: true"),
    "other than e8m0": format_with(scale="Float8_e8m0fnu", more="global_scale: true"),
    "zero_point is for integer": format_with("Float4_e2m1fn", more="zero_point: true"),
    "zero_point needs a scale of 16": format_with(scale="Float8_e5m2", more="zero_point: true"),
    "mine needs uint8 among": format_with() + "scalar_types: [Half, Float]",
    "must be an identifier": format_with().replace("mine", "my-own"),
    "would hide the formats": format_with() + KERNEL,
    "formats must have 1 to 64": "formats: {}",
}


@pytest.mark.parametrize("message", IMPOSSIBLE)
def test_an_impossible_declaration(tmp_path, message):
    with pytest.raises(DeclarationError, match=f"own.yaml:.*{message}"):
        typedcopy.load(declare(tmp_path, IMPOSSIBLE[message]))

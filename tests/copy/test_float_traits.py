"""Floats that torch does not have, declared in its bit containers, against exact arithmetic."""

import math

import pytest
import torch
from oracle import hard_values, natively

import typedcopy
from typedcopy.testing.values import WORDS

# dtype: signed, exponent bits, mantissa bits, bias, nan, overflow
TRAITS = {
    "bits8": (False, 5, 3, 15, "all_ones", "saturate"),
    "bits1x8": (False, 4, 4, 8, "all_ones", "nonfinite"),
    "bits2x4": (False, 2, 6, 1, "ieee", "nonfinite"),
    "bits4x2": (False, 7, 1, 64, "ieee", "saturate"),
    "bits16": (False, 6, 10, 31, "ieee", "nonfinite"),
}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    keys = "signed", "exponent_bits", "mantissa_bits", "bias", "nan", "overflow"
    lines = ["backends: [CPU]", "densities: [Dense]", "scalar_types:", "  Double:", "  BFloat16:"]
    for dtype, traits in TRAITS.items():
        fields = ", ".join(f"{key}: {value}" for key, value in zip(keys, traits))
        lines.append(f"  T{dtype}: {{dtype: {dtype}, kind: float, from_double: once, {fields}}}")
    path = tmp_path_factory.mktemp("traits") / "traits.yaml"
    path.write_text("\n".join(lines))
    return typedcopy.load(path)


def codes_of(tensor):
    return tensor.view(WORDS[tensor.itemsize]).long() % 256**tensor.itemsize


def ladder(dtype):
    """The value of each finite code, and of the next one if it were finite."""
    _, exponent_bits, mantissa_bits, bias, nan, _ = TRAITS[dtype]
    count = 2 ** (exponent_bits + mantissa_bits) - (2**mantissa_bits if nan == "ieee" else 1)
    codes = torch.arange(count + 1)
    exponent, fraction = codes >> mantissa_bits, codes.double() / 2**mantissa_bits % 1
    return (fraction + (exponent > 0)) * 2 ** (exponent.clamp(min=1) - bias).double()


def right_codes(x, dtype):
    values, magnitude = ladder(dtype), x.abs()
    ties = (values[1:] + values[:-1]) / 2
    code = torch.searchsorted(ties, magnitude)
    code += (code % 2 == 1) & (ties[code.clamp(max=len(ties) - 1)] == magnitude)
    return code.clamp(max=len(values) - 1 - (TRAITS[dtype][-1] == "saturate"))


@pytest.mark.parametrize("dtype", TRAITS)
def test_decoding(own, dtype):
    container, values = getattr(torch, dtype), ladder(dtype)[:-1]
    src = torch.arange(256**container.itemsize).to(WORDS[container.itemsize]).view(container)
    with natively(2, own):
        wide, narrow = own.to(src, torch.float64), own.to(src, torch.bfloat16)
    assert torch.equal(wide[: len(values)], values)
    assert torch.equal(narrow[: len(values)], values.bfloat16())
    has_infinity = TRAITS[dtype][4] == "ieee"
    for got in wide, narrow:
        assert (got[len(values)] == math.inf) == has_infinity
        assert got[len(values) + has_infinity :].isnan().all()


@pytest.mark.parametrize("dtype", TRAITS)
def test_encoding(own, dtype):
    container, values = getattr(torch, dtype), ladder(dtype)
    ties = (values[1:] + values[:-1]) / 2
    near = torch.cat([values, ties, -ties * (1 + 2**-40), ties * (1 - 2**-40)])
    others = [
        torch.arange(256).to(torch.uint8).view(getattr(torch, d)) for d in TRAITS if d != dtype
    ]
    for src in near, hard_values(torch.float64), hard_values(torch.bfloat16), *others:
        x = own.to(src, torch.float64)
        with natively(1, own):
            got = own.to(src, container)
        assert torch.equal(codes_of(got)[~x.isnan()], right_codes(x[~x.isnan()], dtype))
        assert torch.equal(own.to(got, torch.float64).isnan()[x.isnan()], x[x.isnan()].isnan())
